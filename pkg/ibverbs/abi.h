// The part of rdma-core's ABI that this package uses, so that a build needs no
// headers. Each name is rdma-core's with rv_ or RV_ before it.
//
// abi_test.go reads this file and checks all of it against the real headers, so
// keep its form: one field or constant on a line; "// = PATH" where a field lies
// in a union or an inner struct; pad... for bytes that we do not touch;
// "// prefix" on a struct that only the library allocates, whose end we leave out;
// and "// roomy" on one that grows from release to release.

#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

enum {
	RV_IBV_TRANSPORT_IB = 0,
	RV_IBV_MTU_256 = 1,
	RV_IBV_MTU_4096 = 5,
	RV_IBV_ACCESS_LOCAL_WRITE = 1,
	RV_IBV_ACCESS_REMOTE_WRITE = 2,
	RV_IBV_ACCESS_MW_BIND = 16,
	RV_IBV_ACCESS_RELAXED_ORDERING = 0x100000,
	RV_IBV_DEVICE_MEM_WINDOW_TYPE_2A = 0x800000,
	RV_IBV_DEVICE_MEM_WINDOW_TYPE_2B = 0x1000000,
	RV_IBV_EVENT_CQ_ERR = 0,
	RV_IBV_EVENT_QP_FATAL = 1,
	RV_IBV_EVENT_QP_REQ_ERR = 2,
	RV_IBV_EVENT_QP_ACCESS_ERR = 3,
	RV_IBV_EVENT_DEVICE_FATAL = 8,
	RV_IBV_EVENT_PORT_ERR = 10,
	RV_IBV_MW_TYPE_2 = 2,
	RV_IBV_QPT_RC = 2,
	RV_IBV_QPS_INIT = 1,
	RV_IBV_QPS_RTR = 2,
	RV_IBV_QPS_RTS = 3,
	RV_IBV_QPS_ERR = 6,
	RV_IBV_QP_STATE = 1,
	RV_IBV_WR_RDMA_WRITE = 0,
	RV_IBV_WR_RDMA_WRITE_WITH_IMM = 1,
	RV_IBV_WR_SEND = 2,
	RV_IBV_WR_BIND_MW = 8,
	RV_IBV_SEND_SIGNALED = 2,
	RV_IBV_SEND_INLINE = 8,
	RV_IBV_WC_SUCCESS = 0,
	RV_IBV_WC_WR_FLUSH_ERR = 5,
	RV_IBV_WC_RETRY_EXC_ERR = 12,
	RV_IBV_WC_RECV = 128,
	RV_IBV_WC_RECV_RDMA_WITH_IMM = 129,
	RV_RDMA_PS_TCP = 0x106,
	RV_RDMA_PS_UDP = 0x111,
	RV_RDMA_OPTION_ID = 0,
	RV_RDMA_OPTION_ID_TOS = 0,
	RV_RDMA_OPTION_ID_AFONLY = 2,
	RV_RDMA_CM_EVENT_ADDR_RESOLVED = 0,
	RV_RDMA_CM_EVENT_ADDR_ERROR = 1,
	RV_RDMA_CM_EVENT_ROUTE_RESOLVED = 2,
	RV_RDMA_CM_EVENT_ROUTE_ERROR = 3,
	RV_RDMA_CM_EVENT_CONNECT_REQUEST = 4,
	RV_RDMA_CM_EVENT_CONNECT_RESPONSE = 5,
	RV_RDMA_CM_EVENT_UNREACHABLE = 7,
	RV_RDMA_CM_EVENT_REJECTED = 8,
	RV_RDMA_CM_EVENT_ESTABLISHED = 9,
	RV_RDMA_CM_EVENT_DISCONNECTED = 10,
	RV_RDMA_CM_EVENT_DEVICE_REMOVAL = 11,
	RV_RDMA_CM_EVENT_ADDR_CHANGE = 14,
};

struct rv_ibv_pd;
struct rv_ibv_cq;
struct rv_ibv_qp;

struct rv_ibv_device { // prefix
	void *pad0[2];
	int pad1;
	int transport_type;
	char name[64];
	char pad2[64];
	char dev_path[256];
};

struct rv_ibv_device_attr {
	uint64_t pad0[12];
	int pad1[5];
	unsigned device_cap_flags;
	uint64_t pad2[14];
};

struct rv_ibv_async_event {
	uintptr_t element;
	int event_type;
};

struct rv_ibv_port_attr { // roomy
	int pad0[2];
	int active_mtu;
	uint32_t pad1[29];
};

struct rv_ibv_mr { // prefix
	void *pad0[2];
	void *addr;
	size_t length;
	uint32_t pad1;
	uint32_t lkey;
	uint32_t rkey;
};

struct rv_ibv_mw { // prefix
	void *pad0[2];
	uint32_t rkey;
};

struct rv_ibv_sge {
	uint64_t addr;
	uint32_t length;
	uint32_t lkey;
};

struct rv_ibv_send_wr {
	uint64_t wr_id;
	struct rv_ibv_send_wr *next;
	struct rv_ibv_sge *sg_list;
	int num_sge;
	int opcode;
	unsigned send_flags;
	uint32_t imm_data;
	uint64_t remote_addr; // = wr.rdma.remote_addr
	uint32_t rkey; // = wr.rdma.rkey
	uint32_t pad0[6];
	struct rv_ibv_mw *mw; // = bind_mw.mw
	uint32_t mw_rkey; // = bind_mw.rkey
	struct rv_ibv_mr *mw_mr; // = bind_mw.bind_info.mr
	uint64_t mw_addr; // = bind_mw.bind_info.addr
	uint64_t mw_length; // = bind_mw.bind_info.length
	unsigned mw_access; // = bind_mw.bind_info.mw_access_flags
};

struct rv_ibv_recv_wr {
	uint64_t wr_id;
	struct rv_ibv_recv_wr *next;
	struct rv_ibv_sge *sg_list;
	int num_sge;
};

struct rv_ibv_wc {
	uint64_t wr_id;
	int status;
	int opcode;
	uint32_t vendor_err;
	uint32_t byte_len;
	uint32_t imm_data;
	uint32_t pad0[5];
};

// The calls of the data path are inline in verbs.h, through this table.
struct rv_ibv_context { // prefix
	struct rv_ibv_device *device;
	void *pad0[7];
	struct rv_ibv_mw *(*alloc_mw)(struct rv_ibv_pd *, unsigned); // = ops.alloc_mw
	void *pad1;
	int (*dealloc_mw)(struct rv_ibv_mw *); // = ops.dealloc_mw
	void *pad2;
	int (*poll_cq)(struct rv_ibv_cq *, int, struct rv_ibv_wc *); // = ops.poll_cq
	int (*req_notify_cq)(struct rv_ibv_cq *, int); // = ops.req_notify_cq
	void *pad3[12];
	int (*post_send)(struct rv_ibv_qp *, struct rv_ibv_send_wr *, struct rv_ibv_send_wr **); // = ops.post_send
	int (*post_recv)(struct rv_ibv_qp *, struct rv_ibv_recv_wr *, struct rv_ibv_recv_wr **); // = ops.post_recv
	void *pad4[5];
	int cmd_fd;
	int async_fd;
	int num_comp_vectors;
};

struct rv_ibv_comp_channel { // prefix
	void *pad0;
	int fd;
};

struct rv_ibv_cq { // prefix
	struct rv_ibv_context *context;
};

struct rv_ibv_qp { // prefix
	struct rv_ibv_context *context;
	void *pad0[5];
	uint32_t pad1;
	uint32_t qp_num;
};

struct rv_ibv_qp_init_attr {
	void *pad0;
	struct rv_ibv_cq *send_cq;
	struct rv_ibv_cq *recv_cq;
	void *pad1;
	uint32_t max_send_wr; // = cap.max_send_wr
	uint32_t max_recv_wr; // = cap.max_recv_wr
	uint32_t max_send_sge; // = cap.max_send_sge
	uint32_t max_recv_sge; // = cap.max_recv_sge
	uint32_t max_inline_data; // = cap.max_inline_data
	int qp_type;
	int pad2;
};

struct rv_ibv_qp_attr {
	int qp_state;
	int pad0;
	int path_mtu;
	uint32_t pad1[5];
	unsigned qp_access_flags;
	uint32_t pad2[5];
	uint8_t pad3[22];
	uint8_t traffic_class; // = ah_attr.grh.traffic_class
	uint64_t pad4[5];
	uint8_t pad5[6];
	uint8_t max_rd_atomic;
	uint8_t max_dest_rd_atomic;
	uint8_t min_rnr_timer;
	uint8_t pad6;
	uint8_t timeout;
	uint8_t retry_cnt;
	uint8_t rnr_retry;
	uint8_t pad7[7];
};

struct rv_rdma_event_channel { // prefix
	int fd;
};

struct rv_rdma_cm_id { // prefix
	struct rv_ibv_context *verbs;
	void *pad0[3];
	struct sockaddr_storage src; // = route.addr.src_storage
	struct sockaddr_storage dst; // = route.addr.dst_storage
	uint64_t pad1[5];
	void *pad2[2];
	int pad3;
	uint8_t port_num;
};

struct rv_rdma_conn_param {
	const void *private_data;
	uint8_t private_data_len;
	uint8_t pad0[3];
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	uint8_t pad1;
	uint32_t qp_num;
};

struct rv_rdma_cm_event { // prefix
	struct rv_rdma_cm_id *id;
	void *pad0;
	int event;
	int status;
	const void *private_data; // = param.conn.private_data
	uint8_t private_data_len; // = param.conn.private_data_len
};

// F(result, name, parameters, arguments), for each function that we look up.
#define RV_VERBS(F) \
	F(int, ibv_query_port, (struct rv_ibv_context *a, uint8_t b, struct rv_ibv_port_attr *c), (a, b, c)) \
	F(int, ibv_query_device, (struct rv_ibv_context *a, struct rv_ibv_device_attr *b), (a, b)) \
	F(int, ibv_get_async_event, (struct rv_ibv_context *a, struct rv_ibv_async_event *b), (a, b)) \
	F(void, ibv_ack_async_event, (struct rv_ibv_async_event *a), (a)) \
	F(struct rv_ibv_pd *, ibv_alloc_pd, (struct rv_ibv_context *a), (a)) \
	F(int, ibv_dealloc_pd, (struct rv_ibv_pd *a), (a)) \
	F(struct rv_ibv_mr *, ibv_reg_mr, (struct rv_ibv_pd *a, void *b, size_t c, int d), (a, b, c, d)) \
	F(int, ibv_dereg_mr, (struct rv_ibv_mr *a), (a)) \
	F(struct rv_ibv_comp_channel *, ibv_create_comp_channel, (struct rv_ibv_context *a), (a)) \
	F(int, ibv_destroy_comp_channel, (struct rv_ibv_comp_channel *a), (a)) \
	F(struct rv_ibv_cq *, ibv_create_cq, (struct rv_ibv_context *a, int b, void *c, struct rv_ibv_comp_channel *d, int e), (a, b, c, d, e)) \
	F(int, ibv_destroy_cq, (struct rv_ibv_cq *a), (a)) \
	F(int, ibv_get_cq_event, (struct rv_ibv_comp_channel *a, struct rv_ibv_cq **b, void **c), (a, b, c)) \
	F(void, ibv_ack_cq_events, (struct rv_ibv_cq *a, unsigned b), (a, b)) \
	F(struct rv_ibv_qp *, ibv_create_qp, (struct rv_ibv_pd *a, struct rv_ibv_qp_init_attr *b), (a, b)) \
	F(int, ibv_modify_qp, (struct rv_ibv_qp *a, struct rv_ibv_qp_attr *b, int c), (a, b, c)) \
	F(int, ibv_destroy_qp, (struct rv_ibv_qp *a), (a)) \
	F(const char *, ibv_wc_status_str, (unsigned a), (a))

#define RV_RDMACM(F) \
	F(struct rv_rdma_event_channel *, rdma_create_event_channel, (void), ()) \
	F(void, rdma_destroy_event_channel, (struct rv_rdma_event_channel *a), (a)) \
	F(int, rdma_get_cm_event, (struct rv_rdma_event_channel *a, struct rv_rdma_cm_event **b), (a, b)) \
	F(int, rdma_ack_cm_event, (struct rv_rdma_cm_event *a), (a)) \
	F(const char *, rdma_event_str, (unsigned a), (a)) \
	F(int, rdma_create_id, (struct rv_rdma_event_channel *a, struct rv_rdma_cm_id **b, void *c, unsigned d), (a, b, c, d)) \
	F(int, rdma_migrate_id, (struct rv_rdma_cm_id *a, struct rv_rdma_event_channel *b), (a, b)) \
	F(int, rdma_destroy_id, (struct rv_rdma_cm_id *a), (a)) \
	F(int, rdma_set_option, (struct rv_rdma_cm_id *a, int b, int c, void *d, size_t e), (a, b, c, d, e)) \
	F(int, rdma_bind_addr, (struct rv_rdma_cm_id *a, struct sockaddr *b), (a, b)) \
	F(int, rdma_listen, (struct rv_rdma_cm_id *a, int b), (a, b)) \
	F(int, rdma_resolve_addr, (struct rv_rdma_cm_id *a, struct sockaddr *b, struct sockaddr *c, int d), (a, b, c, d)) \
	F(int, rdma_resolve_route, (struct rv_rdma_cm_id *a, int b), (a, b)) \
	F(int, rdma_init_qp_attr, (struct rv_rdma_cm_id *a, struct rv_ibv_qp_attr *b, int *c), (a, b, c)) \
	F(int, rdma_connect, (struct rv_rdma_cm_id *a, struct rv_rdma_conn_param *b), (a, b)) \
	F(int, rdma_establish, (struct rv_rdma_cm_id *a), (a)) \
	F(int, rdma_accept, (struct rv_rdma_cm_id *a, struct rv_rdma_conn_param *b), (a, b)) \
	F(int, rdma_reject, (struct rv_rdma_cm_id *a, const void *b, uint8_t c), (a, b, c)) \
	F(int, rdma_disconnect, (struct rv_rdma_cm_id *a), (a))

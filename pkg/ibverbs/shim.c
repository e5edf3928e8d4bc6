//go:build cgo

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdio.h>

#include "shim.h"

#define DEFINE(result, name, parameters, arguments) \
	static result(*name) parameters; \
	result rv_##name parameters { return name arguments; }
RV_VERBS(DEFINE)
RV_RDMACM(DEFINE)

// librdmacm 44 sorts its devices by the low 32 bits of their addresses, and then merges the old
// list with the new as if it had sorted by all 64. Once devices have come and gone, that can make it
// forget a working one for good. The two orders agree while all devices lie in one heap, but glibc
// gives each thread its own. So this runs before Go starts any thread.
__attribute__((constructor)) static void keep_one_heap(void) {
#ifdef M_ARENA_MAX
	if (!getenv("MALLOC_ARENA_MAX")) mallopt(M_ARENA_MAX, 1);
#endif
}

int rv_load(const char *verbs, const char *rdmacm, char *why, size_t size) {
	void *library;
#define LOOK_UP(result, name, parameters, arguments) \
	name = dlsym(library, #name); \
	if (!name) goto fail;

	// When a device is removed or reset, the kernel destroys its objects. Without
	// this variable libibverbs then fails to destroy them, and keeps their memory.
	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);

	library = dlopen(verbs, RTLD_NOW);
	if (!library) goto fail;
	RV_VERBS(LOOK_UP)
	library = dlopen(rdmacm, RTLD_NOW);
	if (!library) goto fail;
	RV_RDMACM(LOOK_UP)
	return 0;
fail:
	snprintf(why, size, "%s", dlerror());
	return -1;
}

struct rv_ibv_mw *rv_alloc_mw(struct rv_ibv_context *context, struct rv_ibv_pd *pd) {
	return context->alloc_mw ? context->alloc_mw(pd, RV_IBV_MW_TYPE_2) : NULL;
}

int rv_dealloc_mw(struct rv_ibv_context *context, struct rv_ibv_mw *mw) {
	return context->dealloc_mw(mw);
}

int rv_poll(struct rv_ibv_cq *cq, int n, struct rv_ibv_wc *wc) {
	return cq->context->poll_cq(cq, n, wc);
}

int rv_post_send(struct rv_ibv_qp *qp, struct rv_ibv_send_wr *wr) {
	struct rv_ibv_send_wr *bad;
	return qp->context->post_send(qp, wr, &bad);
}

int rv_post_recv(struct rv_ibv_qp *qp, struct rv_ibv_recv_wr *wr) {
	struct rv_ibv_recv_wr *bad;
	return qp->context->post_recv(qp, wr, &bad);
}

int rv_arm(struct rv_ibv_cq *cq) {
	return cq->context->req_notify_cq(cq, 0);
}

int rv_take_event(struct rv_ibv_comp_channel *channel) {
	struct rv_ibv_cq *cq;
	void *unused;
	errno = EIO; // a short read sets none
	if (ibv_get_cq_event(channel, &cq, &unused)) return errno;
	// At once, since ibv_destroy_cq waits for every event to be acknowledged.
	ibv_ack_cq_events(cq, 1);
	return rv_arm(cq);
}

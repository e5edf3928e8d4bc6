package node

// A member is one store at work. It is made of parts that each own their state, and
// a part calls only those that are listed above it:
//
//	monitor     the one lock, and the goroutines that work under it
//	metadata    the store's identity, state record and maps, in memory
//	dataArea    the pool's data on the disk, as it is
//	checkedData the same with its checksums, and the only way to it
//	unsure      the chunks whose checksums a crash has left in doubt
//	admission   the member's standing, and which requests that lets in
//	table       the latest write of each of the gateway's slots
//	durability  flushes, commits of metadata, and what follows a failure
//	intent      the intent map: set before a write, cleared by settling
//	watcher     notices that the store's file has been deleted, replaced or truncated
//	shortage    tells that the disk is full, until it has room again
//	growth      makes the store larger
//	upgrader    gives it checksums
//	peers       calls to the other members
//	inquirer    lets checkedData ask them for their copies
//	resolver    decides the blocks of unsure chunks
//	syncer      fetches what the member lacks
//	writer      applies the gateway's writes
//	reader      answers reads, scrubs and the peers' fetches
//	joiner      the steps of a join
//	views       installs views and answers polls
//	witness     does the same for a store that holds no data
//	reporter    tells gateways and operators how things stand
//	mailbox     keeps relayed commands for the gateway that holds the member
//	control     takes control requests, and job takes those for data
//
// Methods expect the lock to be held, unless they say otherwise, and release it while
// they wait for the disk or the network. Whatever has waited compares the incarnation
// before it goes on: a new one starts whenever the member is unjoined, and so cancels
// all older work.

import (
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

type member struct {
	mon       *monitor
	meta      *metadata
	disk      Disk
	data      *checkedData
	admission *admission
	traffic   *traffic
	holder    *holder
	durable   *durability
	intent    *intent
	writer    *writer
	reader    *reader
	reporter  *reporter
	mailbox   *mailbox
	control   *control
	labelled  bool // made on a label by this process; the node's claim guards it
}

// newMember starts a member. failedFlush says that the disk has failed a flush
// which the store has not recorded.
func newMember(n *Node, d Disk, s *store.Store, failedFlush bool) (*member, error) {
	meta, err := loadMetadata(s)
	if err != nil {
		return nil, err
	}
	if err := checkNeeds(&meta.state.View); err != nil {
		return nil, err
	}
	if err := checkSectors(d, meta.shape.BlockSize); err != nil {
		return nil, err
	}
	m := connectParts(n, d, meta)
	m.mon.Lock()
	defer m.mon.Unlock()
	if err := m.recordDamage(failedFlush); err != nil {
		return nil, err
	}
	if s.Header().Checksums {
		m.data.table.Store(n.sums.Open(storeDisk{d}, s))
	}
	m.durable.unsure.noteCrash(meta) // after an orderly stop the maps are empty
	m.intent.load()
	m.mon.spawn(m.intent.settleLoop)
	m.startWatching()
	return m, nil
}

func connectParts(n *Node, d Disk, meta *metadata) *member {
	mon := newMonitor(n.rt, n.cfg.Log.With().Str("pool", meta.name).Logger())
	data := &checkedData{raw: dataArea{disk: d}, poolSize: &meta.poolSize, bad: badBlocks{log: mon.log}}
	admission := &admission{mon: mon, meta: meta, incarnation: n.rt.Uint64() | 1}
	mon.halt = admission.halt
	table := new(table)
	traffic := new(traffic)
	holder := new(holder)
	unsure := newUnsure(meta)
	durable := &durability{mon: mon, meta: meta, data: data, admission: admission, table: table, traffic: traffic, unsure: unsure, disk: d}
	intent := &intent{mon: mon, meta: meta, admission: admission, table: table, durable: durable, unsure: unsure}
	growth := &growth{mon: mon, meta: meta, data: data, admission: admission, durable: durable, intent: intent, unsure: unsure, disk: d}
	upgrader := &upgrader{mon: mon, meta: meta, data: data, admission: admission, durable: durable, cache: n.sums, disk: storeDisk{d}}
	peers := &peers{mon: mon, meta: meta, admission: admission, sessions: n.sessions, abandoned: map[peerStore]int{}}
	data.member = &inquirer{mon: mon, meta: meta, admission: admission, durable: durable, peers: peers, unsure: unsure}
	resolver := &resolver{mon: mon, meta: meta, data: data, admission: admission, traffic: traffic, unsure: unsure}
	syncer := &syncer{mon: mon, meta: meta, data: data, admission: admission, table: table, traffic: traffic, durable: durable, peers: peers, unsure: unsure}
	shortage := &shortage{mon: mon, data: data.raw}
	reporter := &reporter{
		mon: mon, meta: meta, data: data, admission: admission, table: table, traffic: traffic, holder: holder, syncer: syncer,
		shortage: shortage, disk: d, boot: n.cfg.Boot,
	}
	writer := &writer{
		mon: mon, meta: meta, data: data, admission: admission, table: table, traffic: traffic, durable: durable, intent: intent,
		syncer: syncer, resolver: resolver, shortage: shortage,
	}
	reader := &reader{
		mon: mon, meta: meta, data: data, admission: admission, table: table, traffic: traffic, durable: durable, resolver: resolver, upgrader: upgrader,
	}
	joiner := &joiner{
		mon: mon, meta: meta, data: data, admission: admission, table: table, holder: holder, durable: durable, intent: intent, growth: growth, unsure: unsure,
	}
	views := &views{
		mon: mon, meta: meta, admission: admission, table: table, holder: holder, durable: durable, intent: intent, syncer: syncer,
		resolver: resolver, boot: n.cfg.Boot,
	}
	return &member{
		mon: mon, meta: meta, disk: d, data: data, admission: admission, traffic: traffic, holder: holder,
		durable: durable, intent: intent, reporter: reporter, writer: writer, reader: reader,
		mailbox: &mailbox{mon: mon, meta: meta, holder: holder, onNode: &n.relayed},
		control: &control{
			mon: mon, meta: meta, admission: admission, holder: holder, growth: growth, upgrader: upgrader, peers: peers,
			reporter: reporter, joiner: joiner, views: views,
			witness: &witness{mon: mon, meta: meta, admission: admission, holder: holder, durable: durable},
		},
	}
}

// recordDamage makes durable what was found wrong when the store was opened. The
// intent map goes first and the damaged maps last, so that a crash in between
// leaves the damage to be found again.
func (m *member) recordDamage(failedFlush bool) error {
	if m.meta.store.Lost() {
		// The disk goes on showing that until a gateway has the member healed.
		m.durable.distrustData()
		_ = m.durable.markFailed("go on", errTruncated)
		return nil
	}
	damaged := m.meta.store.Damaged()
	if !damaged && !failedFlush {
		return nil
	}
	if damaged {
		// The bad sector may have held the highest count, so the count jumps, and
		// can then not show a rollback. In return nothing in the store is believed.
		m.mon.log.Warn().Msg("a sector of the store's maps is damaged; every chunk will be compared with a peer's")
		m.meta.count += 1 << 32
		m.meta.intent().Set(0, wire.MaxChunks)
	}
	m.meta.state.Failed = true
	return errors.Join(m.durable.saveMaps(1<<intentMap), m.durable.saveState(), m.durable.saveMaps(allMaps))
}

// startWatching does nothing on a disk that cannot tell where it is.
func (m *member) startWatching() {
	place, ok := m.disk.(placedDisk)
	if !ok {
		return
	}
	if !place.IsDevice() {
		m.meta.store.Use()
	}
	w := &watcher{mon: m.mon, meta: m.meta, admission: m.admission, holder: m.holder, durable: m.durable, disk: m.disk, place: place}
	m.mon.spawn(w.loop)
}

// serve runs a request with the lock held. If the member is halted, before or
// meanwhile, that is the answer. The caller does not hold the lock.
func (m *member) serve(request func() (wire.Message, error)) (answer wire.Message, err error) {
	m.mon.Lock()
	defer m.mon.Unlock()
	if !m.admission.is(halted) {
		m.mon.guard(func() { answer, err = request() })
	}
	if m.admission.is(halted) {
		return nil, m.admission.failure
	}
	return answer, err
}

// stop ends the member, and leaves its disk open. The caller does not hold the lock.
func (m *member) stop() error {
	m.mon.Lock()
	defer m.mon.Unlock()
	m.mon.close()
	m.mon.Until(m.control.idle)
	wasJoined := m.admission.joined()
	m.admission.unjoin(stopped)
	m.mon.Until(func() bool { return m.mon.tasks == 0 && m.admission.drained() })
	defer m.data.forget(m.meta.store)
	m.durable.checkLength()
	if !m.admission.is(stopped) {
		return nil
	}
	var err error
	m.mon.guard(func() {
		if wasJoined {
			err = m.intent.settleForGood()
		}
		if err == nil {
			err = m.durable.recordRest()
		}
	})
	if m.admission.is(halted) {
		return m.admission.failure
	}
	return err
}

// holderName names the gateway that holds this member, if any. The caller does not hold the lock.
func (m *member) holderName() string {
	m.mon.Lock()
	defer m.mon.Unlock()
	return m.holder.name(m.mon.rt.Now())
}

// resetCounters is called without the lock.
func (m *member) resetCounters() {
	m.mon.Lock()
	defer m.mon.Unlock()
	m.traffic.Counters = Counters{}
	m.data.bad.resetCounts()
}

package sim

import "time"

func killHost(p *pool, h *host) {
	h.kill(p.w.chance(0.2))
	h.revive()
}

func stopHost(_ *pool, h *host) {
	h.stop()
	h.revive()
}

func cutPower(_ *pool, h *host) {
	h.powerCut()
	h.revive()
}

func blackout(p *pool, _ *host) {
	for _, h := range p.w.hosts {
		cutPower(p, h)
	}
	if p.w.chance(0.7) {
		crashGateway(p, nil)
	}
}

// revive starts the host again after a while, once its process has ended.
func (h *host) revive() {
	w := h.w
	w.later(8*time.Second, func() {
		w.until(func() bool { return h.proc == nil || h.proc.ready || !w.stormy })
		if w.stormy {
			h.start()
		}
	})
}

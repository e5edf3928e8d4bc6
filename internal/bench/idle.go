package main

import "fmt"

func idle(b *bench) {
	const target = 1.0 // per cent of a core
	s := b.newPool("rmr", b.host(b.tmpfs), setup{size: b.size}).fill()
	s.pool.Connect()
	s.cool()

	g := grid{{"daemon", "share of a core", "target"}}
	for i, share := range b.restingShares(s.daemons) {
		name := "gateway"
		if i > 0 {
			name = fmt.Sprint("member ", i)
		}
		g.add(name, fmt.Sprintf("%.2f%%", share), verdict(fmt.Sprintf("under %g%%", target), share < target))
	}
	g.print()
}

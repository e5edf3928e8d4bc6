package doctor

import (
	"fmt"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// judgeWitness speaks only of a pool that has a witness, or would gain by one.
func (p Pool) judgeWitness(status rmr.Status) []Finding {
	s := gateway.Status{Status: status}
	subject := p.subject("witness")
	witness := s.Witness()
	wouldCount := len(s.DataMembers()) == 2 && s.MinCopies == 1
	switch {
	case witness.ID == 0 && wouldCount:
		return []Finding{lack(false, subject, "none, so a gateway cannot start or take over while one of the two members is away",
			fmt.Sprintf("run rmr-stord on a third machine, and then `rmr-nbd member add %s ADDR --witness%s`", p.Name, p.Flags))}
	case witness.ID == 0:
		return nil
	case witness.State != rmr.MemberNormal:
		return []Finding{{Warning, subject, fmt.Sprintf("member %d is out (%s), so the pool may stop if another member fails", witness.ID, witness.State),
			fmt.Sprintf("bring it back, or run `rmr-nbd member replace %s %d ADDR%s`; never restore it from an old image", p.Name, witness.ID, p.Flags)}}
	case s.MinCopies > 1:
		return []Finding{lack(false, subject, fmt.Sprintf("member %d does not help, since each write needs %d copies", witness.ID, s.MinCopies),
			fmt.Sprintf("with two members, run `rmr-nbd set %s --min-copies 1%s`; or remove the witness", p.Name, p.Flags))}
	}
	return []Finding{fine(subject, fmt.Sprintf("member %d votes, and holds no data", witness.ID))}
}

package bank

import (
	"path/filepath"
	"testing"
	"time"
)

func TestTheAuditFindsWhatIsLostOrDamaged(t *testing.T) {
	for name, damage := range map[string]string{
		"nothing":             "",
		"the last transfer":   "DELETE FROM transfer WHERE id = (SELECT max(id) FROM transfer)",
		"an earlier transfer": "DELETE FROM transfer WHERE id = 2",
		"a memo":              "UPDATE transfer SET memo = 'x' WHERE id = 1",
		"a balance":           "UPDATE account SET balance = balance + 1 WHERE id = 7",
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "bank.db")
			if err := Create(path, "wal"); err != nil {
				t.Fatal(err)
			}
			teller := Open(path, 0)
			for teller.Committed() < 3 && teller.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			if err := teller.Close(); err != nil {
				t.Fatal(err)
			}
			if _, err := query(path, damage+";"); err != nil {
				t.Fatal(err)
			}
			_, err := Audit(path, teller.Committed(), teller.Committed())
			if (err != nil) != (damage != "") {
				t.Errorf("the audit says: %v", err)
			}
		})
	}
}

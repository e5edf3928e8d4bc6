// Package bank is a database load for tests: a sqlite3 process commits numbered transfers
// between accounts, and an audit finds any that is lost or damaged. It knows nothing of pools.
package bank

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"
)

const (
	accounts = 1000
	// keptTransfers bounds the database. The balances still depend on every transfer.
	keptTransfers = 5000
	// payeeStep is a prime, so that the transfers jump about among the accounts.
	payeeStep = 7919
)

const (
	schema = `PRAGMA journal_mode = %s;
		CREATE TABLE account (id INTEGER PRIMARY KEY, balance INTEGER);
		INSERT INTO account SELECT value, 0 FROM generate_series(0, %d - 1);
		CREATE TABLE transfer (id INTEGER PRIMARY KEY, memo BLOB, digest BLOB);
		CREATE INDEX by_digest ON transfer (digest);`
	transfer = `BEGIN;
		INSERT INTO transfer VALUES (%[1]d, randomblob(200 + %[1]d %% 1800), NULL);
		UPDATE transfer SET digest = sha3(memo) WHERE id = %[1]d;
		UPDATE account SET balance = balance + %[1]d WHERE id = %[2]d;
		DELETE FROM transfer WHERE id = %[1]d - %[3]d;
		COMMIT;
		SELECT %[1]d;
`
	lastTransfer = `SELECT coalesce(max(id), 0) FROM transfer;`
	statement    = `PRAGMA integrity_check;
		SELECT count(*) FROM transfer WHERE digest = sha3(memo);
		SELECT balance FROM account ORDER BY id;`
)

func payee(transfer int64) int64 { return transfer * payeeStep % accounts }

func query(path, sql string) (string, error) {
	out, err := exec.Command("sqlite3", "-bail", path, sql).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", path, err, out)
	}
	return string(out), nil
}

// Create makes a database without transfers. journal is one of SQLite's journal modes.
func Create(path, journal string) error {
	_, err := query(path, fmt.Sprintf(schema, journal, accounts))
	return err
}

// Audit demands a sound database whose last transfer lies in a range, and returns that transfer's number.
func Audit(path string, least, most int64) (last int64, err error) {
	out, err := query(path, lastTransfer)
	if err != nil {
		return 0, err
	}
	if _, err := fmt.Sscan(out, &last); err != nil {
		return 0, fmt.Errorf("%s: %w: %s", path, err, out)
	}
	if last < least || last > most {
		return last, fmt.Errorf("%s: its last transfer is %d, and should be from %d to %d", path, last, least, most)
	}
	out, err = query(path, statement)
	if err != nil {
		return last, err
	}
	if out != statementAfter(last) {
		return last, fmt.Errorf("%s: its integrity, its count of sound transfers or a balance is wrong after transfer %d:\n%.500s", path, last, out)
	}
	return last, nil
}

func statementAfter(last int64) string {
	var balances [accounts]int64
	for n := int64(1); n <= last; n++ {
		balances[payee(n)] += n
	}
	var text strings.Builder
	fmt.Fprintf(&text, "ok\n%d\n", min(last, keptTransfers))
	for _, balance := range balances {
		fmt.Fprintln(&text, balance)
	}
	return text.String()
}

// Teller commits transfers, one after another, until it is closed or one fails.
type Teller struct {
	path      string
	committed atomic.Int64
	longest   atomic.Int64
	closing   atomic.Bool
	done      chan struct{}
	err       error // set before done
}

// Open starts a teller on a database that holds the transfers up to last.
func Open(path string, last int64) *Teller {
	t := &Teller{path: path, done: make(chan struct{})}
	t.committed.Store(last)
	go func() {
		t.err = t.run()
		close(t.done)
	}()
	return t
}

func (t *Teller) run() error {
	cmd := exec.Command("sqlite3", "-bail", "-cmd", "PRAGMA synchronous = EXTRA", t.path)
	var complaints strings.Builder
	cmd.Stderr = &complaints
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	commitErr := t.commit(in, bufio.NewScanner(out))
	in.Close()
	if err := cmp.Or(cmd.Wait(), commitErr); err != nil {
		return fmt.Errorf("%s: %w: %s", t.path, err, &complaints)
	}
	return nil
}

func (t *Teller) commit(in io.Writer, out *bufio.Scanner) error {
	for n := t.Committed() + 1; !t.closing.Load(); n++ {
		began := time.Now()
		if _, err := fmt.Fprintf(in, transfer, n, payee(n), keptTransfers); err != nil {
			return err
		}
		answered := out.Scan()
		if !answered || out.Text() != fmt.Sprint(n) {
			return fmt.Errorf("transfer %d was answered with %q", n, out.Text())
		}
		t.committed.Store(n)
		t.longest.Store(max(t.longest.Load(), int64(time.Since(began))))
	}
	return nil
}

// Committed is the number of the last transfer that SQLite has called durable.
func (t *Teller) Committed() int64 { return t.committed.Load() }

// TakeLongest returns the time of the longest transfer since the last call.
func (t *Teller) TakeLongest() time.Duration { return time.Duration(t.longest.Swap(0)) }

// Err is nil while the teller works.
func (t *Teller) Err() error {
	select {
	case <-t.done:
		return t.err
	default:
		return nil
	}
}

// Stop lets the present transfer be the last, and does not wait for it.
func (t *Teller) Stop() { t.closing.Store(true) }

// Close waits for the present transfer, and returns the error of one that has failed.
func (t *Teller) Close() error {
	t.Stop()
	<-t.done
	return t.err
}

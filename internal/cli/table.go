package cli

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Table aligns rows of cells, which may come from disks and peers. It prints nothing before End.
type Table struct {
	w      *tabwriter.Writer
	indent string
}

// NewTable returns a table whose rows begin with indent.
func NewTable(w io.Writer, indent string) Table {
	return Table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0), indent}
}

// Row adds a row.
func (t Table) Row(cells ...string) {
	escaped := make([]string, len(cells))
	for i, cell := range cells {
		escaped[i] = Printable(cell)
	}
	fmt.Fprintln(t.w, t.indent+strings.TrimRight(strings.Join(escaped, "\t"), "\t"))
}

// Line adds text without the indent, or an empty line. The rows after it have columns of their own.
func (t Table) Line(text string) { fmt.Fprintln(t.w, Printable(text)) }

// End prints the table. Like other output, it is lost if its reader has gone.
func (t Table) End() { _ = t.w.Flush() }

// LatencyCell shows the mean latency of a path.
func LatencyCell(p rtrs.PathStats) string {
	if p.Replies == 0 {
		return "-"
	}
	return (p.LatencySum / time.Duration(p.Replies)).Round(time.Microsecond).String()
}

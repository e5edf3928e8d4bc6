package surface

import (
	"go/ast"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// layers go from top to bottom. A package may import only those in its own or a lower one.
var layers = []string{"cmd/", "internal/", "pkg/nbd", "pkg/rmr", "pkg/rtrs", "pkg/ibverbs", "pkg/bitmap", "pkg/sched", "pkg/internal/", protocolNumbers}

// protocolNumbers is the lowest layer. It is outside pkg/internal only so that internal/ can import it too.
const protocolNumbers = "internal/nbdproto"

func TestImportsPointDown(t *testing.T) {
	layer := func(dir string) int {
		if dir == protocolNumbers {
			return slices.Index(layers, dir)
		}
		return slices.IndexFunc(layers, func(prefix string) bool { return strings.HasPrefix(dir, prefix) })
	}
	strangers := [][2]string{{"pkg/nbd", "pkg/rmr"}, {"pkg/nbd", "pkg/rtrs"}, {"pkg/rmr", "pkg/ibverbs"}}
	seen := 0
	eachSource(t, func(dir string, file *ast.File) {
		for _, spec := range file.Imports {
			path, _ := strconv.Unquote(spec.Path.Value)
			if path == "C" && dir != "pkg/ibverbs" {
				t.Errorf("%s uses cgo", dir)
			}
			if to, ours := strings.CutPrefix(path, module); ours {
				seen++
				if layer(dir) < 0 || layer(to) < layer(dir) || slices.Contains(strangers, [2]string{layers[layer(dir)], layers[layer(to)]}) {
					t.Errorf("%s imports %s", dir, to)
				}
			}
		}
	})
	if seen == 0 {
		t.Error("no import was looked at")
	}
}

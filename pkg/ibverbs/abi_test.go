//go:build integration

package ibverbs_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

var (
	structLine   = regexp.MustCompile(`^struct rv_(\w+) \{(?: // (prefix|roomy))?$`)
	fieldLine    = regexp.MustCompile(`^\t[\w ]+[ *](?:\(\*(\w+)\)\(.*\)|(\w+)(?:\[\d+\])?);(?: // = ([\w.]+))?$`)
	constantLine = regexp.MustCompile(`^\tRV_(\w+) = \w+,$`)
	ourStruct    = regexp.MustCompile(`\brv_(\w+)`)
	functionLine = regexp.MustCompile(`^\tF\(([^,]+), (\w+), (\(.*?\)), \(`)
)

// assertions turns abi.h into C that compiles only if it agrees with rdma-core.
// An indented line of no known form is an error, so that none goes unchecked.
func assertions(t *testing.T, abi string) (source string, count int) {
	var out strings.Builder
	out.WriteString("#include <infiniband/verbs.h>\n#include <rdma/rdma_cma.h>\n" + abi)
	assert := func(name, format string, args ...any) {
		fmt.Fprintf(&out, "_Static_assert(%s, \"mismatch in %s\");\n", fmt.Sprintf(format, args...), name)
		count++
	}
	theirs := func(s string) string { return ourStruct.ReplaceAllString(s, "$1") }
	var current string
	for line := range strings.SplitSeq(abi, "\n") {
		if m := structLine.FindStringSubmatch(line); m != nil {
			current = m[1]
			switch m[2] {
			case "roomy":
				assert(current, "sizeof(struct rv_%s) >= sizeof(struct %[1]s)", current)
			case "":
				assert(current, "sizeof(struct rv_%s) == sizeof(struct %[1]s) && _Alignof(struct rv_%[1]s) == _Alignof(struct %[1]s)", current)
			}
		} else if m := constantLine.FindStringSubmatch(line); m != nil {
			assert(m[1], "(long)RV_%s == (long)%[1]s", m[1])
		} else if m := functionLine.FindStringSubmatch(line); m != nil {
			// The exported ibv_query_port fills an older, shorter form of the struct.
			parameters := strings.Replace(theirs(m[3]), "ibv_port_attr", "_compat_ibv_port_attr", 1)
			assert(m[2], "__builtin_types_compatible_p(__typeof__(&%s), %s (*)%s)", m[2], theirs(m[1]), parameters)
		} else if m := fieldLine.FindStringSubmatch(line); m != nil {
			ours, path := m[1]+m[2], m[3]
			if strings.HasPrefix(ours, "pad") {
				continue
			}
			if path == "" {
				path = ours
			}
			name := current + "." + ours
			assert(name, "offsetof(struct rv_%s, %s) == offsetof(struct %[1]s, %[3]s)", current, ours, path)
			assert(name, "sizeof(((struct rv_%s *)0)->%s) == sizeof(((struct %[1]s *)0)->%[3]s)", current, ours, path)
			if m[1] != "" {
				declaration, _, _ := strings.Cut(line, ";")
				assert(name, "__builtin_types_compatible_p(__typeof__(((struct %s *)0)->%s), %s)",
					current, path, theirs(strings.Replace(declaration, "(*"+ours+")", "(*)", 1)))
			}
		} else if strings.HasPrefix(line, "\t") {
			t.Fatalf("abi.h has a line that this test cannot check: %q", line)
		}
	}
	return out.String(), count
}

func compile(source string) (string, error) {
	cc := exec.Command("cc", "-fsyntax-only", "-x", "c", "-")
	cc.Stdin = strings.NewReader(source)
	out, err := cc.CombinedOutput()
	return string(out), err
}

func readABI(t *testing.T) string {
	abi, err := os.ReadFile("abi.h")
	if err != nil {
		t.Fatal(err)
	}
	return string(abi)
}

func TestABIMatchesHeaders(t *testing.T) {
	source, count := assertions(t, readABI(t))
	if out, err := compile(source); err != nil {
		t.Fatalf("%v (this needs libibverbs-dev and librdmacm-dev)\n%s", err, out)
	}
	t.Logf("%d assertions hold", count)
}

func TestABICheckCatchesFaults(t *testing.T) {
	for _, fault := range []struct{ name, right, wrong string }{
		{"IBV_SEND_INLINE", "RV_IBV_SEND_INLINE = 8", "RV_IBV_SEND_INLINE = 4"},
		{"ibv_context.post_send", "void *pad3[12];", "void *pad3[11];"},
		{"ibv_context.async_fd", "void *pad4[5];", "void *pad4[4];"},
		{"ibv_device_attr", "uint64_t pad2[14];", "uint64_t pad2[13];"},
		{"ibv_qp_attr.traffic_class", "uint8_t pad3[22];", "uint8_t pad3[21];"},
		{"ibv_wc", "uint32_t pad0[5];", "uint32_t pad0[7];"},
		{"rdma_cm_id.port_num", "uint8_t port_num;", "uint16_t port_num;"},
		{"ibv_reg_mr", "size_t c, int d)", "int c, int d)"},
		{"ibv_context.poll_cq", "*, int, struct rv_ibv_wc *)", "*, long, struct rv_ibv_wc *)"},
	} {
		t.Run(fault.name, func(t *testing.T) {
			source, _ := assertions(t, strings.Replace(readABI(t), fault.right, fault.wrong, 1))
			out, err := compile(source)
			if err == nil || !strings.Contains(out, `"mismatch in `+fault.name+`"`) {
				t.Fatalf("the fault went unnoticed: %v\n%s", err, out)
			}
		})
	}
}

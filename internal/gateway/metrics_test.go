package gateway

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway/nbdtest"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func scrape(t *testing.T, address string) string {
	response, err := http.Get("http://" + address + "/metrics")
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return string(text)
}

func TestMetrics(t *testing.T) {
	newRunDir(t)
	away := newMember(t)
	p := newPool(t, "vol", newMember(t), away)
	g := start(t, Config{Pools: []PoolConfig{p}, Metrics: anyPort})
	r := await(t, g, 0, rmr.Healthy)
	away.stop()
	check(t, dial(t, p.Listen[0], "").Do(nbdtest.Write, make([]byte, 4096), 0))
	await(t, g, 0, rmr.Degraded)

	wantLines := func(lines ...string) {
		t.Helper()
		text := scrape(t, g.metrics.Addr().String())
		for _, line := range lines {
			if !strings.Contains(text, "\n"+line+"\n") {
				t.Errorf("no line %s", line)
			}
		}
	}
	wantLines(
		`rmr_pool_state{pool="vol",state="degraded"} 1`, `rmr_pool_state{pool="vol",state="healthy"} 0`,
		`rmr_pool_copies{pool="vol"} 1`, `rmr_pool_members{pool="vol"} 2`, `rmr_io_in_flight{pool="vol"} 0`,
		`rmr_member_state{member="1",pool="vol",state="normal"} 1`, `rmr_member_state{member="2",pool="vol",state="normal"} 0`,
		`rmr_member_slow{member="1",pool="vol"} 0`,
		`rmr_io_duration_seconds_count{op="write",pool="vol"} 1`, `rmr_io_size_bytes_sum{op="write",pool="vol"} 4096`,
		`rmr_io_size_bytes_bucket{op="write",pool="vol",le="2048"} 0`, `rmr_io_size_bytes_bucket{op="write",pool="vol",le="4096"} 1`,
	)
	_, err := ResetStats.Call(t.Context(), r.Socket, control.None{}, nil)
	check(t, err)
	wantLines(`rmr_io_duration_seconds_count{op="write",pool="vol"} 0`)
}

// metricsAnnouncement picks the address of the metrics out of a log.
type metricsAnnouncement chan<- string

func (c metricsAnnouncement) Write(p []byte) (int, error) {
	var line struct{ Message, Address string }
	if json.Unmarshal(p, &line) == nil && strings.Contains(line.Message, "/metrics") {
		c <- line.Address
	}
	return len(p), nil
}

// TestNamedMetricsAreServed keeps the alert rules and the manual from naming
// a metric, or a value of a label, that no daemon serves.
func TestNamedMetricsAreServed(t *testing.T) {
	newRunDir(t)
	m := newMember(t)
	m.stop()
	nodeMetrics := make(chan string, 1)
	m.config.Metrics, m.config.Log = anyPort, zerolog.New(metricsAnnouncement(nodeMetrics))
	m.start()
	g := start(t, Config{Pools: []PoolConfig{newPool(t, "vol", m)}, Metrics: anyPort})
	await(t, g, 0, rmr.Healthy)
	served := scrape(t, g.metrics.Addr().String()) + scrape(t, <-nodeMetrics)

	for _, file := range []string{"../../packaging/alerts.yml", "../../docs/monitoring.md"} {
		text, err := os.ReadFile(file)
		check(t, err)
		uses := regexp.MustCompile(`\b(rmr_[a-z_]*[a-z])\b(?:\{(\w+)=~?"([^"]*)")?`).FindAllStringSubmatch(string(text), -1)
		if len(uses) < 10 {
			t.Fatalf("%s names only %d metrics", file, len(uses))
		}
		for _, use := range uses {
			for value := range strings.SplitSeq(use[3], "|") {
				pattern := `(?m)^(# TYPE )?` + use[1] + `[{ ]`
				if value != "" {
					pattern += `.*\b` + use[2] + `="` + value + `"`
				}
				if !regexp.MustCompile(pattern).MatchString(served) {
					t.Errorf("%s names %s %s, which is not served", file, use[1], value)
				}
			}
		}
	}
}

package settings

import (
	"fmt"
	"os"
	"strings"
	"testing"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/gateway"
)

func TestFollow(t *testing.T) {
	var tooMany strings.Builder
	for i := range gateway.MaxPools + 1 {
		fmt.Fprintf(&tooMany, "[pool.p%d]\nmember = ['h']\n", i)
	}
	err := with(t, "member = ['top']\n[pool.a]", "", func(c *urfave.Context) error {
		f, first, err := Follow(c)
		if err != nil || !first.Dynamic || len(first.Pools) != 1 {
			t.Fatalf("%+v, %v", first, err)
		}
		for text, want := range map[string]string{
			"member = ['top']\n[pool.a]\nmember = ['own']\n[pool.b]": "a [[own:1234]] b [[top:1234]] <nil>",
			"# no pool is left": "<nil>",
			" \n":               "is empty",
			"[pool.a":           "line 1",
			"[pool.a]":          "no member is known",
			tooMany.String():    "at most 256 pools",
			"insecure = true\n[pool.a]\nmember = ['h']": "changes insecure",
		} {
			if err := os.WriteFile(File(c), []byte(text), 0o600); err != nil {
				return err
			}
			pools, err := f.Pools()
			got := ""
			for _, p := range pools {
				got += fmt.Sprintf("%s %v ", p.Name, p.Members)
			}
			got += fmt.Sprint(err)
			if !strings.Contains(got, want) {
				t.Errorf("%.60q gives %s, want %s", text, got, want)
			}
		}
		if err := os.Remove(File(c)); err != nil {
			return err
		}
		_, err = f.Pools()
		return err
	})
	if err == nil || !strings.Contains(err.Error(), "does not exist") {
		t.Errorf("without the file: %v", err)
	}
}

func TestReloadSeesOneVersionOfTheFile(t *testing.T) {
	const whole = "member = ['top']\n[pool.a]\nmember = ['own']"
	err := with(t, whole, "", func(c *urfave.Context) error {
		f, _, err := Follow(c)
		if err != nil {
			return err
		}
		path := File(c)
		rewritten := make(chan error, 1)
		go func() { rewritten <- alternate(path, whole, "") }()
		for len(rewritten) == 0 && !t.Failed() {
			pools, err := f.Pools()
			refused := err != nil && strings.Contains(err.Error(), "is empty")
			isWhole := len(pools) == 1 && fmt.Sprint(pools[0].Members) == "[[own:1234]]"
			if !refused && !isWhole {
				t.Errorf("no version of the file gives %+v, %v", pools, err)
			}
		}
		return <-rewritten
	})
	if err != nil {
		t.Fatal(err)
	}
}

// alternate replaces a file with each of the texts in turn, many times.
func alternate(path string, texts ...string) error {
	for i := range 200 {
		if err := os.WriteFile(path+".new", []byte(texts[i%len(texts)]), 0o600); err != nil {
			return err
		}
		if err := os.Rename(path+".new", path); err != nil {
			return err
		}
	}
	return nil
}

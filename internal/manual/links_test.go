package manual

import (
	"io/fs"
	"net/url"
	"os"
	"path"
	"slices"
	"testing"
	"testing/fstest"
)

func TestLinksLeadSomewhere(t *testing.T) {
	for _, link := range brokenLinks(t, os.DirFS("../..")) {
		t.Errorf("broken link in %s", link)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	repository := fstest.MapFS{
		"README.md": {Data: []byte("# Top\n[a](docs/a.md#4-the-devnbdx-disk) [b](docs/a.md#top) [c](docs/b.md) [d](#top) [e](https://example.org/x) `[f](code)`\n")},
		"docs/a.md": {Data: []byte("## 4. The `/dev/nbdX` disk\n# Two\n# Two\n```sh\n# comment\n```\n" +
			"| a |\n|---|\n| [a](#two-1) [b](#comment) [c](../README.md) [d][d] |\n\n[d]: gone.md\n")},
	}
	want := []string{"docs/a.md: #comment", "docs/a.md: gone.md", "README.md: docs/a.md#top", "README.md: docs/b.md"}
	if got := brokenLinks(t, repository); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestREADMEListsEveryPage(t *testing.T) {
	pages, err := ReadAll(os.DirFS("../.."))
	if err != nil {
		t.Fatal(err)
	}
	readme := pages[len(pages)-1]
	for _, page := range pages[:len(pages)-1] {
		if !slices.Contains(readme.Links, page.Path) {
			t.Errorf("%s has no link to %s", readme.Path, page.Path)
		}
	}
}

func brokenLinks(t *testing.T, repository fs.FS) (broken []string) {
	pages, err := ReadAll(repository)
	if err != nil {
		t.Fatal(err)
	}
	anchors := map[string][]string{}
	for _, page := range pages {
		anchors[page.Path] = page.Anchors
	}
	works := func(page Page, link string) bool {
		target, err := url.Parse(link)
		if err != nil {
			return false
		}
		if target.IsAbs() {
			return true
		}
		file := page.Path
		if target.Path != "" {
			file = path.Join(path.Dir(page.Path), target.Path)
		}
		if target.Fragment != "" {
			return slices.Contains(anchors[file], target.Fragment)
		}
		_, err = fs.Stat(repository, file)
		return err == nil
	}
	for _, page := range pages {
		for _, link := range page.Links {
			if !works(page, link) {
				broken = append(broken, page.Path+": "+link)
			}
		}
	}
	return broken
}

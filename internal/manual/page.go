// Package manual lets tests hold the README and docs/ to the programs. It reads
// the pages, and writes the reference of a program from its commands. No daemon
// imports it.
package manual

import (
	"bytes"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// Page is what tests need to know of a Markdown file.
type Page struct {
	Path    string   // from the root of the repository
	Anchors []string // of the headings, as GitHub makes them
	Links   []string // the targets of links and images
	Spans   []string // the code within sentences and tables
	Blocks  []Block
}

// Block is a fenced block of code.
type Block struct {
	Heading  string // the nearest above it
	Language string
	Text     string
}

// ReadAll reads the README and every page in docs/.
func ReadAll(repository fs.FS) ([]Page, error) {
	paths, err := fs.Glob(repository, "docs/*.md")
	if err != nil {
		return nil, err
	}
	var pages []Page
	for _, path := range append(paths, "README.md") {
		page, err := Read(repository, path)
		if err != nil {
			return nil, err
		}
		pages = append(pages, page)
	}
	return pages, nil
}

// Read reads one page.
func Read(repository fs.FS, path string) (Page, error) {
	source, err := fs.ReadFile(repository, path)
	if err != nil {
		return Page{}, err
	}
	page := Page{Path: path}
	heading := ""
	uses := map[string]int{} // of each anchor
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	err = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Heading:
			heading = plainText(node, source)
			page.Anchors = append(page.Anchors, numbered(anchor(heading), uses))
		case *ast.Link:
			page.Links = append(page.Links, string(node.Destination))
		case *ast.Image:
			page.Links = append(page.Links, string(node.Destination))
		case *ast.CodeSpan:
			page.Spans = append(page.Spans, plainText(node, source))
		case *ast.FencedCodeBlock:
			page.Blocks = append(page.Blocks, Block{heading, string(node.Language(source)), string(node.Lines().Value(source))})
		}
		return ast.WalkContinue, nil
	})
	return page, err
}

// plainText is the text of a node without its markup.
func plainText(node ast.Node, source []byte) string {
	if leaf, ok := node.(*ast.Text); ok {
		return string(leaf.Value(source))
	}
	var all bytes.Buffer
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		all.WriteString(plainText(child, source))
	}
	return all.String()
}

var punctuation = regexp.MustCompile(`[^\pL\pN _-]`)

func anchor(heading string) string {
	return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}

// numbered tells the later headings of one name from the first.
func numbered(anchor string, uses map[string]int) string {
	earlier := uses[anchor]
	uses[anchor]++
	if earlier == 0 {
		return anchor
	}
	return fmt.Sprintf("%s-%d", anchor, earlier)
}

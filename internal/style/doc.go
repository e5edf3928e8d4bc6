// Package style has only tests. They keep actions out of the headers of if and
// switch statements, where a reader who looks for the question overlooks them.
package style

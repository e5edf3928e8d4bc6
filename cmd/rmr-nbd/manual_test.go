package main

import (
	"testing"

	"github.com/rmr-nbd/rmr/internal/manual"
)

func TestManual(t *testing.T) { manual.Check(t, newApp) }

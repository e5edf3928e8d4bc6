package main

import (
	"reflect"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func TestTheNodeOfAWitnessGetsNoDataOfAClone(t *testing.T) {
	a, b, c := []rtrs.Addr{{Host: "a"}}, []rtrs.Addr{{Host: "b"}}, []rtrs.Addr{{Host: "c"}}
	members, witness := splitWitness([]rmr.MemberStatus{{}, {Witness: true}, {}}, [][]rtrs.Addr{a, b, c})
	if !reflect.DeepEqual(members, [][]rtrs.Addr{a, c}) || !reflect.DeepEqual(witness, b) {
		t.Errorf("members %v, witness %v", members, witness)
	}
}

package wire

import (
	"bytes"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
)

// release2Messages has each message that release 2 has added or extended, with all the new fields set.
func release2Messages() []Message {
	v := view
	v.Members[2] = Member{Store: ID{2}, Addr: "tcp://witness:1234"}
	v.GatewayNeeds = "snapshots,limits,witness,assignment,properties"
	v.MemberNeeds = "witness"
	v.Alternates = 0b100
	v.Current = 0b101
	v.Snapshots = SnapshotLayout{
		PoolSize: 1 << 40, Space: 1 << 38, AutoSpace: true, FailWrites: true,
		Index: Range{Offset: 1 << 41, Length: 1 << 20}, Grain: 16 << 10, DoubtfulBefore: 6,
	}
	v.Limits = Limits{IOPS: 5000, Bandwidth: 100 << 20}
	v.Witness = 2
	v.WitnessOut = true
	v.Attachment = 1 << 63
	v.Assignment = Assignment{Hosts: [MaxAssignees]string{"a", "", "c"}, Shared: true, User: "c"}
	v.Properties = "a=b\nc=d=e\n"
	v.Unknown = futureField

	s := state
	s.View = v
	s.Replaced = true

	h := health
	h.Broken = true
	h.SlowZero = true
	h.Sums = Sums{Table: true, Upgraded: 1 << 40, Found: 5, Mended: 3, Listed: 2, Bad: [MaxListedBad]int64{4096, 1 << 45}}
	// The flags that h lacks are set here, so that two cannot change places unseen.
	nestedHealth := Health{SlowPunch: true, Sums: Sums{All: true}}

	return []Message{
		&v, &s, &h,
		&Probe{Name: "vol", Gateway: 5, Passive: true},
		&Probe{Name: "vol", Gateway: 5, Blocked: true},
		&Report{MinVersion: 2, MaxVersion: 2, Shape: shape, Health: nestedHealth, Can: "relay,witness", Lapsed: true},
		&Report{Shape: shape, Blocked: true},
		&Grant{Gateway: 5, Can: "relay", Beats: 6, Successor: 7},
		&Join{Gateway: 5, Can: "relay"},
		&Upgrade{Check: true},
		&RoomQuery{Name: "vol", ChunkSize: 4096},
		&Room{Free: 1, Allocated: 2, Fixed: true, MaxSize: 3, Sector: 512, PhysicalSector: 4096},
		&Ranges{Member: 2, Runs: []Range{{Offset: 0, Length: 4096}, {Offset: 1 << 40, Length: 512}}, Omitted: 7},
		&ListQuery{After: "vol"},
		&ListPage{
			Node:   NodeInfo{Version: "2.0", Zone: "rack-1", MaxStores: 256, Total: 4, Free: 3, Promised: 2, Used: 1, Problem: "slow"},
			Stores: []ListedStore{{Name: "a", Pool: ID{1}, Store: ID{2}, Used: 5}, {Name: "b"}},
			More:   true,
		},
		&Relay{Data: []byte("ask")},
		&Collected{Number: 3, Store: ID{1}, Gateway: 5, Data: []byte("ask"), More: true},
		&Answer{Number: 3, Outcome: Failed, Data: []byte("no")},
	}
}

// byName names the messages as a recording does. Each further one of a kind gets a prime.
func byName(all []Message) map[string]Message {
	named := map[string]Message{}
	for _, m := range all {
		name := reflect.TypeOf(m).Elem().Name()
		for named[name] != nil {
			name += "'"
		}
		named[name] = m
	}
	return named
}

func numbers[T ~uint8 | ~uint16](all ...T) (p []byte) {
	for _, n := range all {
		p = le.AppendUint16(p, uint16(n))
	}
	return p
}

// release2Parts has what travels and is no Message.
func release2Parts() map[string][]byte {
	return map[string][]byte{
		"data-operations": numbers(OpRead, OpWrite, OpZero, OpFlush, OpExtent, OpHash, OpFetch, OpHole, OpBlocks, OpSalvage, OpSum, OpOutline),
		"control-operations": numbers(OpProbe, OpCreate, OpConfirm, OpDelete, OpGrant, OpLead, OpJoinBegin, OpMapGet, OpMapAdd, OpJoinEnd,
			OpInstall, OpPoll, OpRelease, OpGrow, OpReach, OpCommand, OpRoom, OpRanges, OpReplaced, OpUpgrade, OpRelay, OpCollect, OpAnswer, OpList),
		"flags":    numbers(FlagFUA, FlagNoHole, FlagMend, FlagWhole, FlagSkip),
		"codes":    numbers(OK, Invalid, Unsupported, NoStore, Stale, Unjoined, Held, Busy, NoSpace, ReadFailed, WriteFailed, Refused),
		"outcomes": numbers(Unknown, Done, Failed, Declined),
		"verdicts": numbers(Unchecked, Good, Bad, Missing),
		"features": []byte(WholeViews + "," + TellsRanges + "," + NotesReplacement + "," + KeepsSums + "," + Relays + "," + KeepsSnapshots + "," +
			KnowsWitness + "," + UnfinishedClone + "," + KeepsLimits + "," + KeepsAssignment + "," + KeepsProperties),
		"verdict":     AppendVerdict(nil, Bad, 0x01020304),
		"outline-run": AppendRunHead(nil, 1<<40, 8192),
		"table-entry": AppendEntry(nil, 511, 1<<50),
		"hand-over":   HandOver(0x0102030405060708),
	}
}

func TestMessagesOfRelease2(t *testing.T) {
	recorded := readRecording(t, "testdata/v2.txt")
	now := release2Parts()
	for name, want := range byName(release2Messages()) {
		now[name] = Encode(want)
		got := blank(want)
		if err := Decode(recorded[name], got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("decoded %+v, %v; want %+v", got, err, want)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if !bytes.Equal(now[name], recorded[name]) {
			t.Errorf("not as recorded: %s %x", name, now[name])
		}
	}
	if len(recorded) != len(now) {
		t.Errorf("%d are recorded, and %d were compared", len(recorded), len(now))
	}
}

// A message or a field that no recording sets could change without failing a test.
func TestEveryFieldIsOnRecord(t *testing.T) {
	isSet := map[string]bool{}
	for _, m := range slices.Concat(messages, release2Messages()) {
		noteFields(isSet, reflect.ValueOf(m).Elem())
	}
	for _, name := range codedTypes(t) {
		if !isSet[name] {
			t.Errorf("no recording has a %s", name)
		}
	}
	for field, set := range isSet {
		if !set {
			t.Errorf("no recording sets %s", field)
		}
	}
}

// noteFields notes each type in a value, and whether each field is set.
func noteFields(isSet map[string]bool, v reflect.Value) {
	isSet[v.Type().Name()] = true
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			name := v.Type().Name() + "." + field.Name
			isSet[name] = isSet[name] || !value.IsZero()
			noteFields(isSet, value)
		}
	case reflect.Slice, reflect.Array:
		for _, element := range v.Seq2() {
			noteFields(isSet, element)
		}
	}
}

// codedTypes returns the names of the types that have the method of a Message.
func codedTypes(t *testing.T) (names []string) {
	paths, _ := filepath.Glob("*.go") // It fails only for a bad pattern.
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, decl := range file.Decls {
			if f, isFunc := decl.(*ast.FuncDecl); isFunc && f.Name.Name == "code" {
				names = append(names, f.Recv.List[0].Type.(*ast.StarExpr).X.(*ast.Ident).Name)
			}
		}
	}
	if len(names) == 0 {
		t.Fatal("no message was found in the source")
	}
	return names
}

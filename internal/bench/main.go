// Command bench measures the daemons against their peers, and prints Markdown
// tables. scripts/bench builds and runs it. It judges nothing: a missed target is
// marked in its table, and only a run that could not be made is a failure.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/internal/size"
)

type section struct {
	name, about string
	run         func(*bench)
}

type options struct {
	rows, systems, stores    []string
	rounds                   int
	time                     time.Duration
	size                     int64
	tmpfs, disk              string
	bin, against             string
	gatewayFlags, stordFlags []string
	verbose                  bool
}

func main() {
	o := parseFlags()
	todo := chooseSections(&o, flag.Args())
	describeMachine(o)
	failed := false
	for _, s := range todo {
		fmt.Printf("\n## %s\n", s.about)
		if ok := runSection(o, s.run); !ok {
			failed = true
		}
	}
	if failed {
		os.Exit(1)
	}
}

// chooseSections reads the arguments, where a revision may follow "against".
func chooseSections(o *options, args []string) (todo []section) {
	if len(args) == 0 {
		args = []string{"table"}
	}
	for n, name := range args {
		i := slices.IndexFunc(sections, func(s section) bool { return s.name == name })
		switch {
		case name == "all":
			todo = append(todo, sections...)
		case i >= 0:
			todo = append(todo, sections[i])
		case n > 0 && args[n-1] == "against" && !strings.HasPrefix(name, "-"):
			o.against = name
		default:
			usage("there is no section %q; options come before sections", name)
		}
	}
	return todo
}

// isSet reports whether the command line has a flag.
func isSet(name string) (set bool) {
	flag.Visit(func(f *flag.Flag) { set = set || f.Name == name })
	return set
}

func parseFlags() options {
	self, _ := os.Executable()
	o := options{size: 512 << 20, systems: []string{withKey, withoutKey, thePeer}, stores: []string{onDisk, onTmpfs}}
	flag.Func("rows", "run only these `ROWS`, with commas: "+strings.Join(rowNames(), " "), names(&o.rows, rowNames()))
	flag.Func("systems", "run these `SYSTEMS` in the table, of key, plain, peer and nbdkit (default key,plain,peer)", names(&o.systems, []string{withKey, withoutKey, thePeer, oneNbdkit}))
	flag.Func("stores", "run the table with its stores in these `PLACES` (default disk,tmpfs)", names(&o.stores, []string{onDisk, onTmpfs}))
	flag.IntVar(&o.rounds, "rounds", 3, "take medians of `N` rounds; 10 if the first section is against")
	flag.DurationVar(&o.time, "time", 5*time.Second, "length of each run; 1s if the first section is against")
	flag.Func("size", "`SIZE` of a pool, a multiple of 32M (default 512M)", func(s string) (err error) {
		o.size, err = size.Parse(s)
		return err
	})
	flag.StringVar(&o.tmpfs, "tmpfs", "/dev/shm", "`FOLDER` on tmpfs, with room for 12 times the size")
	flag.StringVar(&o.disk, "disk", "/var/tmp", "`FOLDER` on a real file system")
	flag.StringVar(&o.bin, "bin", filepath.Dir(self), "measure the commands in `FOLDER`, not a fresh build")
	flag.StringVar(&o.against, "against", "", "set an older `BUILD`, a git revision or a folder of commands, beside the pool in the table and direct sections")
	flag.Func("gateway", "pass `FLAGS` to rmr-nbd serve, such as '--cpu-profile /tmp/cpu.prof'", fields(&o.gatewayFlags))
	flag.Func("stord", "pass `FLAGS` to rmr-stord serve; {} stands for the member's number", fields(&o.stordFlags))
	flag.BoolVar(&o.verbose, "v", false, "print each run's figure as it comes")
	quick := flag.Bool("quick", false, "only check that it works: -rounds 1 -time 300ms -size 32M")
	flag.Lookup("bin").DefValue = ""
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: scripts/bench [OPTIONS] [all | SECTION...]    (default: table)")
		fmt.Fprintln(os.Stderr, "       scripts/bench [OPTIONS] against [BUILD]       (default: release 1)")
		for _, s := range sections {
			fmt.Fprintf(os.Stderr, "  %-11s%s\n", s.name, s.about)
		}
		fmt.Fprintln(os.Stderr, "options:")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.Arg(0) == "against" && !isSet("rounds") {
		o.rounds = againstRounds
	}
	if flag.Arg(0) == "against" && !isSet("time") {
		o.time = againstTime
	}
	if *quick {
		o.rounds, o.time, o.size = 1, 300*time.Millisecond, 32<<20
	}
	if o.rounds < 1 || o.time < time.Millisecond || o.time > time.Minute || o.size <= 0 || o.size%(32<<20) != 0 {
		usage("-rounds must be at least 1, -time from 1ms to 1m, and -size a multiple of 32M")
	}
	for _, dir := range []*string{&o.bin, &o.tmpfs, &o.disk} {
		if *dir != "" {
			*dir, _ = filepath.Abs(*dir)
		}
	}
	return o
}

func names(into *[]string, known []string) func(string) error {
	return func(s string) error {
		*into = strings.Split(s, ",")
		for _, name := range *into {
			if !slices.Contains(known, name) {
				return fmt.Errorf("%q is not one of %s", name, strings.Join(known, ", "))
			}
		}
		return nil
	}
}

func fields(into *[]string) func(string) error {
	return func(s string) error {
		*into = strings.Fields(s)
		return nil
	}
}

func usage(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "bench: "+format+"; see -h\n", args...)
	os.Exit(2)
}

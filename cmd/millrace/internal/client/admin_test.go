package client

import (
	"context"
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func TestTopicLife(t *testing.T) {
	s := newShell(t)
	s.prints("topic create $T --partitions 2 --config cleanup.policy=compact,delete --config retention.ms=7200000", "Created topic $T.")
	s.fails(1, "topic create $T", "exists")
	contains(t, squeeze(s.ok("topic list")), "NAME PARTITIONS RECORDS SIZE STORED\n", "\n$T 2 0 0 B 0 B")
	contains(t, squeeze(s.ok("topic describe $T")), "cleanup.policy compact,delete topic\nretention.ms 7200000 topic")
	contains(t, squeeze(s.ok("topic describe $T --defaults")), " default\n")
	contains(t, s.ok("__complete topic describe "+s.name[:10]), "$T\n")

	s.ok("topic alter $T --partitions 3 --unset retention.ms --config max.message.bytes=5000")
	s.eventually("topic describe $T", "cleanup.policy compact,delete topic\nmax.message.bytes 5000 topic")
	s.fails(1, "topic alter $T --partitions 1", "add partitions")
	s.typing("a:1\nb:2\nc:3\n").ok("produce $T --partition 2 --key-separator :")
	s.prints("topic trim $T --before 2", "Trimmed 2 offsets from topic $T.")
	var described struct {
		Partitions []sdk.PartitionInfo
		Config     []sdk.ConfigEntry
	}
	s.decode("topic describe $T --json", &described)
	rig.Same(t, []int64{2, 3, 2}, []int64{described.Partitions[2].Start, described.Partitions[2].End, int64(len(described.Config))})

	for _, answer := range []string{"\n", "no\n", ""} {
		s.onTerminal().typing(answer).fails(1, "topic delete $T", "Delete topic $T and all its records? [y/N]", "nothing was changed")
		s.onTerminal().typing(answer).fails(1, "topic trim $T --before latest", "oldest 1 offset of")
	}
	s.prints("consume $T --until-end", "3")
	s.onTerminal().typing("y\n").prints("topic delete $T", "Deleted topic $T.")
	s.onTerminal().fails(1, "topic delete $T --yes", "delete topic $T")
	s.eventually("topic describe $T", "does not exist")
}

func TestGroupLife(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T --partitions 1")
	s.typing("a\nb\nc\nd\n").ok("produce $T")
	s.prints("consume $T --group $T --max 1", "a")
	contains(t, squeeze(s.ok("group list")), "$T Empty")
	contains(t, squeeze(s.ok("group describe $T")), "Group: $T\nState: Empty\nType: classic\nMembers: 0\nLag: 3\n", "TOPIC PARTITION COMMITTED END LAG MEMBER BEHIND LAST COMMIT\n$T 0 1 4 3 - ")
	for to, want := range map[string]string{"+1": "2", "+100": "4", "-100": "0", "7d": "0"} {
		s.prints("group reset $T --dry-run --to "+to, "TOPIC PARTITION FROM TO", "$T 0 1 "+want)
	}
	s.fails(2, "consume $T --from +1", "want earliest")

	s.prints("group reset $T --to 3 --dry-run", "TOPIC PARTITION FROM TO", "$T 0 1 3")
	s.onTerminal().typing("n\n").fails(1, "group reset $T --to latest", "nothing was changed")
	s.fails(1, "group reset $T --to latest --partition 1", "partition 1")
	s.prints("consume $T --group $T --until-end", "b", "c", "d")
	s.prints("group reset $T --to 2", "TOPIC PARTITION FROM TO", "$T 0 4 2")

	ctx, interrupt := context.WithCancel(s.ctx)
	following := s
	following.ctx = ctx
	printed := make(chan string)
	eager := s.file("auto.commit.interval.ms=100")
	go func() { _, out, _ := following.run("consume $T --group $T --client-config " + eager); printed <- out }()
	s.eventually("group describe $T", "Members: 1\nLag: 0")
	contains(t, s.ok("group describe $T"), "millrace-cli")
	s.fails(1, "group delete $T", "stop its consumers")
	interrupt()
	rig.Same(t, "c\nd\n", <-printed)

	s.prints("group delete $T", "Deleted group $T.")
	s.fails(1, "group describe $T", "does not exist")
}

func TestStatus(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T --partitions 1")
	producer, err := sdk.NewProducer(sdk.Bytes(), sdk.Bytes(), sdk.Brokers(broker.Addr()), sdk.TransactionalID(s.name+"\x1b[2J"))
	rig.Same(t, nil, err)
	rig.Same(t,

		nil, producer.Transact(s.ctx, func(tx *sdk.Tx[[]byte, []byte]) error {
			rig.Same(t, nil, tx.Send(s.ctx, rawMessage{Topic: s.name}))
			rig.Same(t, nil, producer.Flush(s.ctx))
			contains(t, squeeze(s.ok("status")), broker.Addr(), `$T\x1b[2J Ongoing`)
			s.prints("consume $T --until-end")
			return nil
		}))

	rig.Same(t, nil, producer.Close())

	var status struct{ Agents []agentStatus }
	s.decode("status --json", &status)
	if a := status.Agents[0]; a.Version == "" || a.Leases == nil || a.Slots == nil || *a.Leases != *a.Slots {
		t.Errorf("a lone agent should tell its version and hold every lease: %+v", a)
	}
}

func TestVersionAndCompletion(t *testing.T) {
	s := newShell(t)
	contains(t, s.ok("version"), "millrace ", runtime.Version())
	contains(t, s.ok("completion bash"), "__start_millrace")
	contains(t, s.ok("__complete consume x --format j"), "json\n")
}

func TestNoBrokerIsOneLine(t *testing.T) {
	s := newShell(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Same(t, nil, err)
	// It never answers, and then it is gone.
	s.fails(1, "topic list --brokers "+listener.Addr().String(), "--brokers")
	rig.Same(t, nil, listener.Close())
	for _, command := range []string{"topic list", "produce t", "consume t", "group list", "status", "user list", "acl list", "bench"} {
		s.fails(1, command+" --brokers "+listener.Addr().String(), listener.Addr().String(), "--brokers")
	}
}

func TestUsageErrors(t *testing.T) {
	s := newShell(t)
	for line, want := range map[string]string{
		"topic create":                     "name the topic",
		"topic create a b":                 `unexpected argument "b"`,
		"topic create a --partitions 0":    "at least 1",
		"topic create a --config x":        "NAME=VALUE",
		"topic alter a":                    "at least one of",
		"topic trim a":                     "before",
		"topic list --brokers nowhere":     "host:port",
		"consume a --from 2026-01-31":      "2026-01-31T09:00:00Z",
		"consume a --max 0":                "at least 1",
		"consume a --format xml":           "lines or json",
		"produce a --keep-partitions":      "needs --format json",
		"bench --record-size 3":            "from 64",
		"user create a --password hunter2": "unknown flag",
		"acl create --topic a":             "give --user",
		"acl delete":                       "give --user",

		"acl create --user a --consumer --topic a":           "needs --group",
		"acl create --user a --operation write --group a":    "not an operation on a group",
		"acl create --user a --producer --topic a --group a": "nothing is given for the group",
		"status --client-config " + s.file("acks=1\nakcs=1"): `line 2: unknown setting "akcs": did you mean "acks"?`,
	} {
		s.fails(2, line, want)
	}
}

func TestACLFlags(t *testing.T) {
	for line, want := range map[string]string{
		"create --user a --producer --topic t --transactional-id x": "User:a * topic t literal create allow,User:a * topic t literal describe allow," +
			"User:a * topic t literal write allow,User:a * transactional_id x literal describe allow,User:a * transactional_id x literal write allow",
		"create --user a --consumer --topic t --group g --prefixed": "User:a * topic t prefixed describe allow,User:a * topic t prefixed read allow," +
			"User:a * group g prefixed read allow",
		"create --user User:* --cluster --operation Alter-Configs --deny --host ::1": "User:* ::1 cluster kafka-cluster literal alter_configs deny",
		"delete --user a --topic t --operation read":                                 "User:a * topic t literal read allow",
		"delete --user a":                 "User:a",
		"list --topic t --operation read": "topic t read",
	} {
		var flags aclFlags
		verb, args, _ := strings.Cut(line, " ")
		rig.Same(t, nil, flags.addTo(newRoot()).ParseFlags(strings.Fields(args)))
		rig.Same(t, nil, flags.choose(verb))
		var got []string
		for _, a := range flags.selected {
			got = append(got, squeeze(strings.Join([]string{a.Principal, a.Host, a.Resource, a.Name, a.Pattern, a.Operation, a.Permission}, " ")))
		}
		rig.Same(t, want, strings.Join(got, ","))
	}
}

func TestReadPassword(t *testing.T) {
	s := newShell(t)
	from := func(input, path string) (string, error) {
		return readPassword(call{console: console{in: strings.NewReader(input)}, ctx: s.ctx}, path)
	}
	for _, source := range [][2]string{{" p w \n", ""}, {" p w ", "-"}, {"", s.file("\ufeff p w \r\nnotes\r\n")}} {
		password, err := from(source[0], source[1])
		rig.Same(t, nil, err)
		rig.Same(t, " p w ", password)
	}
	for _, bad := range []string{"", "\n", strings.Repeat("x", 10_000)} {
		_, err := from(bad, "")
		rig.Same(t, true, err != nil)
	}
}

func TestClusterConfig(t *testing.T) {
	s := newShell(t)
	const name = "offsets.retention.minutes"
	contains(t, squeeze(s.ok("cluster config show")), "SETTING VALUE SOURCE\n", "\n"+name+" 10080 default\n", "\nlog.retention.ms ")
	s.onTerminal().typing("n\n").fails(1, "cluster config set "+name+"=1", "nothing was changed")
	s.fails(2, "cluster config set "+name, "NAME=VALUE")
	s.fails(2, "cluster config unset", "name the setting")
	s.fails(1, "cluster config show broker.id", "no setting")
	s.fails(1, "cluster config set "+name+"=1 producer.id.expiration.ms=0", "from 1000 to")
	s.prints("cluster config show "+name, "SETTING VALUE SOURCE", name+" 10080 default")

	s.prints("cluster config set "+name+"=43200", "Set "+name+"=43200.")
	var shown []sdk.ClusterSetting
	s.decode("cluster config show --json "+name, &shown)
	rig.Same(t, []sdk.ClusterSetting{{Name: name, Value: "43200", Source: "cluster"}}, shown)
	s.prints("cluster config unset "+name, "Unset "+name+".")
	s.prints("cluster config show "+name, "SETTING VALUE SOURCE", name+" 10080 default")
}

package groups

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// TestScripts runs testdata/*.txt on a fake clock. Each line is a step, and its output is the answers
// that came during it, so a request that waits shows up under a later line. A step may be:
//
//	join|sync|heartbeat|leave|commit CLIENT   classic requests; a client remembers its id and generation
//	beat CLIENT                               a ConsumerGroupHeartbeat
//	topic NAME partitions=N                   create, grow or, with 0, delete
//	wait DURATION, show, writes, etcd up|down|mute
//	agent [delay=D] [retention=D] [rival]     a new agent takes the slots; a rival does, unknown to the last
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		synctest.Test(t, func(t *testing.T) {
			s := &script{t: t, log: &sharedLog{state: state.New()}, clients: map[string]*client{}}
			s.startAgent(Config{OffsetRetention: aWeek}, false)
			datadriven.RunTest(t, path, func(_ *testing.T, d *datadriven.TestData) string {
				s.step = d
				s.do()
				synctest.Wait()
				s.checkOwners()
				s.mu.Lock()
				defer s.mu.Unlock()
				slices.Sort(s.said)
				said := strings.Join(s.said, "\n")
				s.said = nil
				return cmp.Or(said, "...")
			})
		})
	})
}

const scriptGroup = "g"

type script struct {
	t        *testing.T
	step     *datadriven.TestData
	log      *sharedLog
	journals []*agentJournal
	agents   []*Coordinator
	clients  map[string]*client
	written  uint64

	mu   sync.Mutex
	said []string
}

type client struct {
	name, id   string
	instance   *string
	generation int32
}

func (s *script) say(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.said = append(s.said, fmt.Sprintf(format, args...))
}

func (s *script) list(key string, fallback ...string) []string {
	for _, arg := range s.step.CmdArgs {
		if arg.Key == key {
			return slices.DeleteFunc(append([]string{}, arg.Vals...), func(v string) bool { return v == "" })
		}
	}
	return fallback
}

func (s *script) text(key, fallback string) string { return strings.Join(s.list(key, fallback), "") }

func (s *script) number(key string, fallback int32) int32 {
	n, err := strconv.Atoi(s.text(key, strconv.Itoa(int(fallback))))
	if err != nil {
		s.step.Fatalf(s.t, "%v", err)
	}
	return int32(n)
}

func (s *script) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		s.step.Fatalf(s.t, "%v", err)
	}
	return d
}

func (s *script) ms(key, fallback string) int32 {
	return int32(s.duration(s.text(key, fallback)).Milliseconds())
}

func (s *script) startAgent(config Config, rival bool) {
	for _, j := range s.journals {
		j.deposed.Store(!rival)
	}
	j := &agentJournal{sharedLog: s.log}
	c := Start(j, config)
	s.t.Cleanup(c.Close)
	s.journals, s.agents = append(s.journals, j), append(s.agents, c)
}

func (s *script) do() {
	var subject string
	if len(s.step.CmdArgs) > 0 {
		subject = s.step.CmdArgs[0].Key
	}
	switch s.step.Cmd {
	case "agent":
		retention := s.duration(s.text("retention", aWeek().String()))
		s.startAgent(Config{InitialDelay: s.duration(s.text("delay", "0s")), OffsetRetention: func() time.Duration { return retention }}, s.step.HasArg("rival"))
	case "wait":
		time.Sleep(s.duration(subject))
	case "etcd":
		s.log.down.Store(subject == "down")
		s.log.mute.Store(subject == "mute")
	case "writes":
		s.say("%d", s.log.count()-s.written)
		s.written = s.log.count()
	case "topic":
		s.topic(subject, s.number("partitions", 1))
	case "show":
		s.log.View(s.show)
	default:
		s.request(subject)
	}
}

func (s *script) topic(name string, partitions int32) {
	var command state.Command = &state.CreateTopic{ID: state.TopicID{byte(s.log.count() + 1)}, Name: name, Partitions: partitions}
	s.log.View(func(st *state.State) {
		if t := st.TopicNamed(name); t != nil && partitions == 0 {
			command = &state.DeleteTopic{Topic: t.Number}
		} else if t != nil {
			command = &state.GrowTopic{Topic: t.Number, Partitions: partitions}
		}
	})
	s.log.AppendAll(context.Background(), command)
	s.written++
}

// request sends one on a goroutine of its own, to the newest agent or the one that "to" names.
func (s *script) request(name string) {
	if s.clients[name] == nil || s.step.HasArg("restarted") {
		s.clients[name] = &client{name: name, instance: OrNull(s.text("instance", ""))}
	}
	c, agent := s.clients[name], s.agents[s.number("to", int32(len(s.agents)))-1]
	prepare := map[string]func(*client, *Coordinator) func() (int16, string){
		"join": s.join, "sync": s.sync, "heartbeat": s.heartbeat, "leave": s.leave, "commit": s.commit, "beat": s.beat,
	}[s.step.Cmd]
	if prepare == nil {
		s.step.Fatalf(s.t, "unknown step")
	}
	send, verb := prepare(c, agent), s.step.Cmd
	go func() {
		code, detail := send()
		if code != 0 {
			detail = kerr.TypedErrorForCode(code).Message
		}
		s.say("%s %s: %s", name, verb, cmp.Or(detail, "ok"))
	}()
	if verb == "commit" {
		time.Sleep(leisurelyInterval)
	}
}

// nameOf strips what is random from a member id.
func nameOf(id string) string {
	name, _, _ := strings.Cut(id, "-")
	return name
}

func (s *script) join(c *client, agent *Coordinator) func() (int16, string) {
	req := &kmsg.JoinGroupRequest{Version: int16(s.number("version", 3)), Group: scriptGroup, MemberID: c.id, InstanceID: c.instance, ProtocolType: "consumer",
		SessionTimeoutMillis: s.ms("session", "45s"), RebalanceTimeoutMillis: s.ms("rebalance", "5m")}
	metadata := kmsg.ConsumerMemberMetadata{Topics: s.list("topics", "orders"), UserData: make([]byte, s.number("bytes", 0))}
	if s.step.HasArg("owns") {
		metadata.Version, metadata.OwnedPartitions = 1, []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "orders", Partitions: indexesIn(s.text("owns", ""))}}
	}
	for _, name := range s.list("protocols", "range") {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: metadata.AppendTo(nil)})
	}
	return func() (int16, string) {
		resp := agent.JoinGroup(s.t.Context(), Client{ID: c.name}, req)
		if c.id = resp.MemberID; resp.ErrorCode != 0 {
			if resp.ErrorCode == kerr.UnknownMemberID.Code {
				c.id = ""
			}
			return resp.ErrorCode, ""
		}
		c.generation = resp.Generation
		detail := fmt.Sprintf("generation %d, %s, led by %s", resp.Generation, *resp.Protocol, nameOf(resp.LeaderID))
		for _, m := range resp.Members {
			detail += " +" + nameOf(m.MemberID)
		}
		if resp.SkipAssignment {
			detail += ", skip the assignment"
		}
		return 0, detail
	}
}

// indexesIn reads each digit as a partition.
func indexesIn(digits string) (indexes []int32) {
	for _, digit := range digits {
		indexes = append(indexes, digit-'0')
	}
	return indexes
}

// sync takes assignments as CLIENT=TEXT. With "encoded", the text is partitions of orders, and goes as a consumer's would.
func (s *script) sync(c *client, agent *Coordinator) func() (int16, string) {
	req := &kmsg.SyncGroupRequest{Group: scriptGroup, MemberID: c.id, InstanceID: c.instance, Generation: c.generation}
	for _, arg := range s.step.CmdArgs[1:] {
		if to := s.clients[arg.Key]; to != nil {
			assignment := strings.Repeat(arg.Vals[0], int(s.number("times", 1)))
			if s.step.HasArg("encoded") {
				assignment = string((&kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "orders", Partitions: indexesIn(assignment)}}}).AppendTo(nil))
			}
			req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: to.id, MemberAssignment: []byte(assignment)})
		}
	}
	return func() (int16, string) {
		resp := agent.SyncGroup(s.t.Context(), Client{}, req)
		return resp.ErrorCode, fmt.Sprintf("%.8q", resp.MemberAssignment)
	}
}

func (s *script) heartbeat(c *client, agent *Coordinator) func() (int16, string) {
	req := &kmsg.HeartbeatRequest{Group: scriptGroup, MemberID: c.id, InstanceID: c.instance, Generation: c.generation}
	return func() (int16, string) { return agent.Heartbeat(s.t.Context(), req), "" }
}

func (s *script) leave(c *client, agent *Coordinator) func() (int16, string) {
	req := &kmsg.LeaveGroupRequest{Group: scriptGroup, MemberID: c.id}
	return func() (int16, string) { return agent.LeaveGroup(s.t.Context(), req).ErrorCode, "" }
}

// partitions reads a list such as (orders/0,orders/1).
func (s *script) partitions(key string, fallback ...string) (ids []state.PartitionID, topics []kmsg.ConsumerGroupHeartbeatRequestTopic) {
	s.log.View(func(st *state.State) {
		for _, text := range s.list(key, fallback...) {
			name, digits, _ := strings.Cut(text, "/")
			index, _ := strconv.Atoi(digits)
			t := st.TopicNamed(name)
			ids = append(ids, state.PartitionID{Topic: t.Number, Index: int32(index)})
			topics = append(topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.ID, Partitions: []int32{int32(index)}})
		}
	})
	return ids, topics
}

func (s *script) commit(c *client, agent *Coordinator) func() (int16, string) {
	ids, _ := s.partitions("in", "orders/0")
	command := &state.CommitOffsets{Group: scriptGroup, KnowsEpochs: true, Offsets: map[state.PartitionID]state.GroupOffset{ids[0]: {Offset: int64(s.number("offset", 1))}},
		Claim: state.Claim{MemberID: c.id, InstanceID: orEmpty(c.instance), Generation: s.number("generation", c.generation)}}
	return func() (int16, string) { return agent.Commit(s.t.Context(), command), "" }
}

func (s *script) beat(c *client, agent *Coordinator) func() (int16, string) {
	req := &heartbeatRequest{Version: 1, Group: scriptGroup, MemberID: c.name, InstanceID: c.instance, MemberEpoch: s.number("epoch", c.generation),
		RebalanceTimeoutMillis: -1, SubscribedTopicNames: s.list("topics"), SubscribedTopicRegex: OrNull(s.text("regex", "")), ServerAssignor: OrNull(s.text("assignor", ""))}
	full := req.MemberEpoch == joinEpoch || s.step.HasArg("full")
	if full {
		req.RebalanceTimeoutMillis, req.SubscribedTopicNames = s.ms("rebalance", "5m"), s.list("topics", "orders")
	}
	if _, owned := s.partitions("owns"); full || s.step.HasArg("owns") {
		req.Topics = append([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, owned...)
	}
	hidden := s.list("hidden")
	return func() (int16, string) {
		resp := agent.ConsumerGroupHeartbeat(s.t.Context(), Client{MayDescribe: func(topic string) bool { return !slices.Contains(hidden, topic) }}, req)
		if resp.ErrorCode != 0 {
			return resp.ErrorCode, ""
		}
		c.id, c.generation = *resp.MemberID, resp.MemberEpoch
		detail := fmt.Sprint("epoch ", resp.MemberEpoch)
		if resp.Assignment != nil {
			detail += ", read"
			s.log.View(func(st *state.State) {
				for _, t := range resp.Assignment.Topics {
					detail += fmt.Sprint(" ", st.TopicWithID(t.TopicID).Name, t.Partitions)
				}
			})
			if len(resp.Assignment.Topics) == 0 {
				detail += " nothing"
			}
		}
		if resp.HeartbeatIntervalMillis == waitingHeartbeatMs {
			detail += ", call again soon"
		}
		return 0, detail
	}
}

// show prints what the state has, which is all that another agent would know.
func (s *script) show(st *state.State) {
	g := st.Groups[scriptGroup]
	if g == nil {
		s.say("no group")
		return
	}
	line := fmt.Sprintf("%s, generation %d", g.StateName(), g.Generation)
	for _, id := range slices.Sorted(maps.Keys(g.Members)) {
		line += " +" + nameOf(id)
	}
	for _, id := range state.SortedPartitions(g.Offsets) {
		line += fmt.Sprintf(", %s/%d at %d", st.Topics[id.Topic].Name, id.Index, g.Offsets[id].Offset)
	}
	s.say("%s", line)
}

func (s *script) checkOwners() {
	s.log.View(func(st *state.State) {
		if g := st.Groups[scriptGroup]; g != nil {
			owned := map[state.PartitionID]bool{}
			for _, m := range g.Members {
				for _, id := range append(state.SortedPartitions(m.Assigned), state.SortedPartitions(m.Revoking)...) {
					if owned[id] {
						s.step.Fatalf(s.t, "partition %v has two owners", id)
					}
					owned[id] = true
				}
			}
		}
	})
}

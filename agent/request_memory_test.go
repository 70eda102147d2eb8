package agent_test

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/agent/internal/kafka"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

// crowd is how many there are of everything in a crowded cluster, and in a list of a request to it.
const crowd = 300

// heapBytes is what a value refers to. The text in a response is the state's or the request's own.
func heapBytes(v reflect.Value, withText bool) (size int) {
	switch v.Kind() {
	case reflect.String:
		if withText {
			return v.Len()
		}
	case reflect.Pointer:
		if !v.IsNil() {
			return int(v.Type().Elem().Size()) + heapBytes(v.Elem(), withText)
		}
	case reflect.Slice:
		if v.Type() == reflect.TypeFor[[]byte]() {
			return 0
		}
		for i := range v.Len() {
			size += heapBytes(v.Index(i), withText)
		}
		return size + v.Cap()*int(v.Type().Elem().Size())
	case reflect.Struct:
		for _, field := range v.Fields() {
			size += heapBytes(field, withText)
		}
	}
	return size
}

// listsIn returns the path of field numbers to each list in a request, however deep.
func listsIn(t reflect.Type) (paths [][]int) {
	for i := 0; t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		if field := t.Field(i).Type; field.Kind() == reflect.Slice && field != reflect.TypeFor[[]byte]() {
			paths = append(paths, []int{i})
			for _, inner := range listsIn(field.Elem()) {
				paths = append(paths, append([]int{i}, inner...))
			}
		}
	}
	return paths
}

// aim points a part of a request at the nth of the crowded cluster's things, and asks for all that it can.
func aim(v reflect.Value, n int) {
	switch name := fmt.Sprint("n", n); v.Kind() {
	case reflect.String:
		v.SetString(name)
	case reflect.Int32:
		v.SetInt(int64(n))
	case reflect.Struct:
		if defaults, ok := v.Addr().Interface().(interface{ Default() }); ok {
			defaults.Default()
		}
		for field, value := range v.Fields() {
			switch {
			case field.Type == reflect.TypeFor[string](), field.Name == "Partition":
				aim(value, n)
			case field.Name == "Topic":
				value.Set(reflect.ValueOf(&name))
			case field.Name == "ResourceType":
				value.SetInt(int64(kmsg.ConfigResourceTypeTopic))
			case field.Name == "Operation" || field.Name == "PermissionType" || field.Name == "ResourcePatternType":
				value.SetInt(1) // any
			case field.Name == "Acks" || field.Name == "NumPartitions" || field.Name == "ReplicationFactor":
				value.SetInt(-1)
			case strings.HasPrefix(field.Name, "Include"):
				value.SetBool(true)
			}
		}
	}
}

// requestWith has that many entries in one list, and one in each list on the way to it.
func requestWith(key kmsg.Key, version int16, path []int, entries int, fill func(reflect.Value, int)) kmsg.Request {
	request := key.Request()
	v := reflect.ValueOf(request).Elem()
	aim(v, 0)
	for depth, field := range path {
		list, n := v.Field(field), 1
		if depth == len(path)-1 {
			n = entries
		}
		list.Set(reflect.MakeSlice(list.Type(), n, n))
		for i := range n {
			fill(list.Index(i), i)
		}
		v = list.Index(0)
	}
	request.SetVersion(version)
	return request
}

// crowdCluster makes many of all that answers list, named n0, n1 and so on. Each n0 is large in itself.
func crowdCluster(w *wire) {
	long, everyPartition := strings.Repeat("x", 1000), make([]kmsg.OffsetCommitRequestTopicPartition, crowd)
	topics, acls, users := &kmsg.CreateTopicsRequest{}, &kmsg.CreateACLsRequest{Version: 1}, &kmsg.AlterUserSCRAMCredentialsRequest{}
	var indexes []int32
	for i := range int32(crowd) {
		name := fmt.Sprint("n", i)
		everyPartition[i].Partition, everyPartition[i].Metadata, indexes = i, &long, append(indexes, i)
		topics.Topics = append(topics.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 10, ReplicationFactor: 1})
		acls.Creations = append(acls.Creations, kmsg.CreateACLsRequestCreation{ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: name + long, Host: "*",
			ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral, Principal: "User:" + name, Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow})
		users.Upsertions = append(users.Upsertions, kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: name, Mechanism: 1, Iterations: 4096, Salt: []byte{1}, SaltedPassword: make([]byte, 32)})
	}
	topics.Topics[0].NumPartitions = crowd
	for _, request := range []kmsg.Request{topics, acls, users} {
		w.call(request)
	}
	commit := func(group string, partitions int) error {
		response := w.call(&kmsg.OffsetCommitRequest{Version: 2, Group: group, Generation: -1, RetentionTimeMillis: -1,
			Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "n0", Partitions: everyPartition[:partitions]}}})
		return kerr.ErrorForCode(response.(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode)
	}
	rig.Eventually(w, "a coordinator", func() error { return commit("n0", crowd) })
	for i := range 30 {
		name := fmt.Sprint("n", i)
		rig.Must(w, commit(name+long, 1))
		producer := w.call(&kmsg.InitProducerIDRequest{TransactionalID: &name, TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1}).(*kmsg.InitProducerIDResponse)
		w.call(&kmsg.AddPartitionsToTxnRequest{TransactionalID: name, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "n0", Partitions: indexes}}})
		_, err := w.produce("n0", record.Producer{ID: int64(1000 + i)}, "v")
		rig.Must(w, err)
	}
	joined := w.call(&kmsg.JoinGroupRequest{Version: 1, Group: "n0", SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000, ProtocolType: "connect",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p", Metadata: make([]byte, 500_000)}}}).(*kmsg.JoinGroupResponse)
	synced := w.call(&kmsg.SyncGroupRequest{Group: "n0", MemberID: joined.MemberID, Generation: joined.Generation}).(*kmsg.SyncGroupResponse)
	beat := w.call(&kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "n1", MemberID: "m", SubscribedTopicRegex: new("n.*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{}})
	rig.Same(w, []int16{0, 0}, []int16{synced.ErrorCode, beat.(*kmsg.ConsumerGroupHeartbeatResponse).ErrorCode})
}

// This walks the request table, so a new request or version is held to it from the start.
func TestEveryRequestIsChargedForWhatItDecodesToAndForItsAnswer(t *testing.T) {
	// smallAnswerBytes is what any answer may take unasked: its fixed fields, an error's text, the list of APIs.
	const smallAnswerBytes = 3 << 10
	n := newFleet(t).start(withSASL)
	w := n.dial()
	w.logIn("root", rootPassword)
	crowdCluster(w)

	excess := make(chan int, 1)
	n.Server().Use(func(ctx context.Context, call *kafka.Call, next kafka.Handler) kafka.Answer {
		charged, decoded := int(call.Tab.Total()), heapBytes(reflect.ValueOf(call.Request), true)
		response := next(ctx, call)()
		taken := decoded + heapBytes(reflect.ValueOf(response), false) + len(response.AppendTo(nil))
		if fetched, ok := response.(*kmsg.FetchResponse); ok { // records have a budget of their own
			for _, t := range fetched.Topics {
				for _, p := range t.Partitions {
					taken -= len(p.RecordBatches)
				}
			}
		}
		excess <- taken - charged
		return func() kmsg.Response { return response }
	})
	table := kafka.Requests()
	// What deletes comes last, so that the others have something to list.
	deletes := func(key kmsg.Key) int {
		return strings.Count(key.Name(), "Delete") + strings.Count(key.Name(), "DeleteTopics")
	}
	for _, key := range slices.SortedFunc(maps.Keys(table), func(a, b kmsg.Key) int { return 1000*(deletes(a)-deletes(b)) + int(a-b) }) {
		for version := table[key].MaxVersion; version >= table[key].MinVersion; version-- {
			for _, path := range append(listsIn(reflect.TypeOf(key.Request()).Elem()), nil) {
				w.call(requestWith(key, version, path, crowd, aim))
				if over := <-excess; over > smallAnswerBytes {
					t.Errorf("%s v%d, with its list %v filled, takes %d bytes more than it was charged", key.Name(), version, path, over)
				}
			}
		}
	}
}

func TestEveryRequestWithTooManyEntriesIsRefusedUndecoded(t *testing.T) {
	n := newFleet(t).start()
	for key, api := range kafka.Requests() {
		// A list's length is all that is read of it, so the request can end there. Tags stand in for lists.
		request := key.Request()
		request.SetVersion(api.MaxVersion)
		w := n.dial()
		frame := w.frames(request)
		if request.IsFlexible() {
			frame = kbin.AppendUvarint(frame[:len(frame)-1], uint32(api.Entries.Max+1))
		} else if paths := listsIn(reflect.TypeOf(request).Elem()); len(paths) > 0 {
			frame = w.frames(requestWith(key, api.MaxVersion, paths[0], int(api.Entries.Max+1), func(reflect.Value, int) {}))
		} else {
			continue
		}
		kbin.AppendInt32(frame[:0], int32(len(frame)-4))
		_, err := w.Write(frame)
		rig.Must(t, err)
		w.expectClosed()
	}
	if log := n.log.String(); !strings.Contains(log, "entries in all: split it") {
		t.Errorf("the log does not say why: %s", log)
	}
}

func TestARequestThatWouldTakeTooMuchToAnswerIsRefused(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	n.commit("g", "orders", 0) // which waits for the coordinator
	n.dial().call(&kmsg.OffsetCommitRequest{Version: 2, Group: "g", Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: "orders", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Metadata: new(strings.Repeat("x", 4000))}},
	}}})
	for _, request := range []kmsg.Request{
		&kmsg.OffsetFetchRequest{Version: 2, Group: "g", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "orders", Partitions: make([]int32, 40_000)}}},
		&kmsg.OffsetFetchRequest{Version: 8, Groups: slices.Repeat([]kmsg.OffsetFetchRequestGroup{{Group: "g"}}, 40_000)},
		&kmsg.CreateTopicsRequest{Topics: make([]kmsg.CreateTopicsRequestTopic, 40_000)},
		&kmsg.DescribeConfigsRequest{Resources: make([]kmsg.DescribeConfigsRequestResource, 40_000)},
		&kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "g", SubscribedTopicRegex: new(strings.Repeat("a{1000}", 3000))},
	} {
		w := n.dial()
		w.send(request)
		w.expectClosed()
	}
}

func TestThoseWhoWaitDoNotKeepTheMemoryThatOthersNeed(t *testing.T) {
	n := newFleet(t).start(func(c *agent.Config) { c.InitialRebalanceDelay = time.Hour })
	n.createTopic("orders", 1)
	n.commit("g", "orders", 0)
	// Each takes all that large requests may have.
	poll := &kmsg.FetchRequest{Version: 4, MinBytes: 1, MaxWaitMillis: 60_000, Topics: []kmsg.FetchRequestTopic{{Topic: "orders", Partitions: make([]kmsg.FetchRequestTopicPartition, 50_000)}}}
	join := &kmsg.JoinGroupRequest{Version: 1, Group: "g", SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 3_600_000, ProtocolType: "connect",
		Protocols: slices.Repeat([]kmsg.JoinGroupRequestProtocol{{Name: "p"}}, 50_000)}
	served := make(chan struct{})
	n.Server().Use(func(ctx context.Context, call *kafka.Call, next kafka.Handler) kafka.Answer {
		served <- struct{}{}
		return next(ctx, call)
	})
	for _, request := range []kmsg.Request{join, poll, join, poll, join} {
		n.dial().send(request)
		select {
		case <-served:
		case <-time.After(50 * time.Second): // before the poll would end by itself
			t.Fatalf("%s is kept waiting", kmsg.NameForKey(request.Key()))
		}
	}
}

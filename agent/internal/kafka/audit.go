package kafka

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/metadata/state"
)

// Changes are audited where they are appended, so a new request or command is in the trail unless it is left out here.

// maxListed bounds the items of one record's detail.
const maxListed = 200

// signed fills in who asks, and with which request.
func (c *Call) signed(e audit.Event) audit.Event {
	e.User, e.Host, e.ClientID, e.Action = c.caller.User, c.caller.Host, c.Client.ID, kmsg.NameForKey(c.Request.Key())
	return e
}

// RecordDenials puts those that the handler met in the audit trail.
func (c *Call) RecordDenials() {
	for _, e := range c.denials {
		c.Guard.Audit.Record(c.signed(e))
	}
	c.denials = nil
}

// routine reports whether a command is part of producing or consuming.
func routine(command state.Command) bool {
	switch command.(type) {
	case *state.NewProducer, *state.InitTransactions, *state.AddToTransaction, *state.EndTransaction, *state.AcknowledgeRecords,
		*state.CopyOffsets: // which its handler counts
		return true
	}
	return false
}

// describeChanges returns an event for each command that is not routine, by its index. It must come before they are
// applied, while their topics have names.
func (c *Call) describeChanges(commands []state.Command) (events map[int]audit.Event) {
	for i, command := range commands {
		if routine(command) {
			continue
		}
		if events == nil {
			events = map[int]audit.Event{}
		}
		c.Journal.View(func(s *state.State) { events[i] = c.signed(describeChange(s, command)) })
	}
	return events
}

func describeChange(s *state.State, command state.Command) audit.Event {
	on := func(resource, name, format string, args ...any) audit.Event {
		return audit.Event{Resource: resource, Name: name, Detail: fmt.Sprintf(format, args...)}
	}
	topic := func(number uint32) string {
		if t := s.Topic(number); t != nil {
			return t.Name
		}
		return ""
	}
	partition := func(id state.PartitionID) string { return fmt.Sprint(topic(id.Topic), "/", id.Index) }
	switch c := command.(type) {
	case *state.CreateTopic:
		return on("topic", c.Name, "%s", listed(append([]string{fmt.Sprint("create with partitions=", c.Partitions)}, assignments("", c.Configs)...)))
	case *state.BeginCopy:
		return on("topic", c.Name, "create as a copy from %s, with partitions=%d", c.Configs[state.CopyOf], c.Partitions)
	case *state.FollowStart:
		return describeChange(s, &c.DeleteRecords)
	case *state.FinishCopy:
		return on("topic", topic(c.Topic), "finish the copy, and open it for writing")
	case *state.DeleteTopic:
		return on("topic", topic(c.Topic), "delete")
	case *state.RestoreTopic:
		return on("topic", c.Name, "restore the deleted topic %s", cmp.Or(s.DeletedWithID(c.ID), new(state.Topic)).Name)
	case *state.DropTable:
		t := cmp.Or(s.Tables[c.Table], new(state.Table))
		return on("topic", t.Name, "drop the table in %s", t.Folder)
	case *state.GrowTopic:
		return on("topic", topic(c.Topic), "grow to partitions=%d", c.Partitions)
	case *state.DeleteRecords:
		if c.Before < 0 {
			return on("topic", topic(c.Partition.Topic), "delete all records of partition %d", c.Partition.Index)
		}
		return on("topic", topic(c.Partition.Topic), "delete records of partition %d before offset %d", c.Partition.Index, c.Before)
	case *state.AlterConfigs:
		if c.Topic == 0 {
			return on("cluster", auth.ClusterName, "%s", describeEdit(c))
		}
		return on("topic", topic(c.Topic), "%s", describeEdit(c))
	case *state.AlterGroupConfigs:
		return on("group", c.Group, "%s", describeEdit(&c.Edit))
	case *state.DeleteGroup:
		return on("group", c.Group, "delete")
	case *state.DeleteOffsets:
		return on("group", c.Group, "delete offsets of %s", listed(each(c.Partitions, partition)))
	case *state.ResetQueues:
		return on("group", c.Group, "set offsets %s", listed(each(slices.SortedFunc(maps.Keys(c.Starts), state.PartitionID.Compare), func(id state.PartitionID) string {
			return fmt.Sprint(partition(id), "=", c.Starts[id])
		})))
	case *state.CommitOffsets:
		return on("group", c.Group, "set offsets %s", listed(each(state.SortedPartitions(c.Offsets), func(id state.PartitionID) string {
			return fmt.Sprint(partition(id), "=", c.Offsets[id].Offset)
		})))
	case *state.DeleteQueues:
		return on("group", c.Group, "delete offsets of %s", topic(c.Topic))
	case *state.AlterUser:
		credential := func(verb string) func(int8) string {
			return func(mechanism int8) string { return verb + auth.Scram(mechanism).String() }
		}
		return on("user", c.Name, "%s", listed(append(each(slices.Sorted(maps.Keys(c.Set)), credential("set ")), each(c.Delete, credential("delete "))...)))
	case *state.CreateACL:
		return on("acl", c.ACL.Principal, "create %s", describeACL(c.ACL))
	case *state.DeleteACL:
		return on("acl", c.ACL.Principal, "delete %s", describeACL(c.ACL))
	case *state.AlterQuotas:
		return on("quota", quota.Describe(c.Entity), "%s", listed(append(assignments("set ", c.Set), each(c.Delete, func(name string) string { return "delete " + name })...)))
	}
	return on("cluster", auth.ClusterName, "%s", state.NameOf(command))
}

func describeEdit(edit *state.AlterConfigs) string {
	var items []string
	if edit.Reset {
		items = append(items, "reset all")
	}
	for _, change := range edit.Changes {
		item := [...]string{state.ConfigSet: "set ", state.ConfigDelete: "delete ", state.ConfigAppend: "append ", state.ConfigSubtract: "subtract "}[change.Op] + change.Name
		if change.Op != state.ConfigDelete {
			item += "=" + change.Value
		}
		items = append(items, item)
	}
	return listed(items)
}

func describeACL(a state.ACL) string {
	return fmt.Sprintf("%s %s on %s %s %q from %s", kmsg.ACLPermissionType(a.Permission), kmsg.ACLOperation(a.Operation),
		kmsg.ACLResourcePatternType(a.Pattern), kmsg.ACLResourceType(a.ResourceType), a.Resource, a.Host)
}

func assignments(verb string, values map[string]string) []string {
	return each(slices.Sorted(maps.Keys(values)), func(name string) string { return verb + name + "=" + values[name] })
}

func each[T any](items []T, describe func(T) string) (texts []string) {
	for _, item := range items {
		texts = append(texts, describe(item))
	}
	return texts
}

func listed(items []string) string {
	if len(items) > maxListed {
		return fmt.Sprintf("%s, and %d more", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
	}
	return strings.Join(items, ", ")
}

// auditOutsideCommit is for a commit that no member makes, which is how offsets are reset. Consumers that assign
// themselves partitions commit so all day, so a connection's later commits for the group are only counted, unless they go back.
func (c *Call) auditOutsideCommit(command *state.CommitOffsets) (done func(code int16)) {
	full, items := c.Client.committedFor != command.Group, make([]string, 0, len(command.Offsets))
	c.walk(func(s *state.State) {
		for id, next := range command.Offsets {
			if g := s.Groups[command.Group]; g != nil && g.Offsets[id].Offset > next.Offset {
				full = true
			}
			if t := s.Topic(id.Topic); t != nil {
				items = append(items, fmt.Sprint(t.Name, "/", id.Index, "=", next.Offset))
			}
			c.pause()
		}
	})
	return func(code int16) {
		e := c.signed(audit.Event{Resource: "group", Name: command.Group, Detail: "move offsets on", Outcome: audit.Done})
		if full {
			slices.Sort(items)
			e.Detail = "set offsets " + listed(items)
		}
		switch code {
		case 0:
			c.Client.committedFor = command.Group
		case kerr.CoordinatorNotAvailable.Code:
			e.Outcome, e.Cause = audit.Unknown, kerr.CoordinatorNotAvailable.Message
		default:
			e.Outcome, e.Cause = audit.Failed, kerr.TypedErrorForCode(code).Message
		}
		if full {
			c.Guard.Audit.Record(e)
		} else {
			c.Guard.Audit.Count(e)
		}
	}
}

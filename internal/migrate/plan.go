package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/internal/parallel"
	"github.com/millrace/millrace/sdk"
)

// Plan is what a copy would do.
type Plan struct {
	Topics []TopicPlan `json:"topics"`
	Groups int         `json:"groups"`
	ACLs   int         `json:"acls"`
	Quotas int         `json:"quotas"`
	// Schemas counts versions under subjects.
	Schemas int `json:"schemas"`
	// Users have SCRAM passwords on the source, which cannot be read, and none here.
	Users []string `json:"users_to_create"`
	// Notes say what would not work here, or not in the same way.
	Notes []string `json:"notes"`
}

// TopicPlan is one topic's part.
type TopicPlan struct {
	Topic      string `json:"topic"`
	Stage      Stage  `json:"stage"`
	Partitions int    `json:"partitions"`
	// Offsets are still to be copied. Bytes is their share of what one replica takes on the source's disks, or -1.
	Offsets int64  `json:"offsets"`
	Bytes   int64  `json:"bytes"`
	Problem string `json:"problem"`
}

func (p *Plan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// unknown notes what could not be found out, and reports whether there is any.
func (p *Plan) unknown(err error) bool {
	if err != nil {
		p.note("%s", err)
	}
	return err != nil
}

// Plan changes nothing.
func (m *Migration) Plan(ctx context.Context) (Plan, error) {
	topics, err := m.steadySurvey(ctx)
	if err != nil {
		return Plan{}, err
	}
	p := Plan{Topics: make([]TopicPlan, len(topics)), Users: []string{}, Notes: []string{}}
	sizes := m.sizes(ctx, &p, topics)
	parallel.Each(len(topics), atOnce, func(_, i int) { p.Topics[i] = m.planTopic(ctx, topics[i], sizes) })
	topics = slices.DeleteFunc(topics, func(t *topic) bool { return t.err != nil || t.stage == Finished })
	m.planSettings(ctx, &p, topics)
	if !slices.Contains(m.Without, Groups) {
		m.planGroups(ctx, &p, topics)
	}
	if !slices.Contains(m.Without, ACLs) {
		m.planACLs(ctx, &p)
	}
	if !slices.Contains(m.Without, Quotas) {
		m.planQuotas(ctx, &p)
	}
	m.planUsers(ctx, &p)
	if m.registries != nil {
		versions, err := m.registries.sourceVersions(ctx)
		_, hereErr := m.registries.here.Subjects(ctx)
		p.unknown(cmp.Or(err, registryFault("reach --registry", hereErr)))
		p.Schemas = len(versions)
	} else if byName(topics)["_schemas"] != nil {
		p.note("the source has a schema registry, whose topic _schemas does not fill Millrace's own: give --from-registry")
	}
	return p, ctx.Err()
}

// sizes returns the size of each partition's largest replica, or nil.
func (m *Migration) sizes(ctx context.Context, p *Plan, topics []*topic) map[sdk.TopicPartition]int64 {
	sizes := map[sdk.TopicPartition]int64{}
	for some := range slices.Chunk(topics, topicsPerRequest) {
		dirs, err := m.source.admin.DescribeAllLogDirs(ctx, sourcePartitions(some))
		if p.unknown(m.source.fault("ask for the topics' sizes", err)) {
			return nil
		}
		dirs.Each(func(dir kadm.DescribedLogDir) {
			dir.Topics.Each(func(replica kadm.DescribedLogDirPartition) {
				key := sdk.TopicPartition{Topic: replica.Topic, Partition: replica.Partition}
				sizes[key] = max(sizes[key], replica.Size)
			})
		})
	}
	return sizes
}

func (m *Migration) planTopic(ctx context.Context, t *topic, sizes map[sdk.TopicPartition]int64) TopicPlan {
	plan, err := TopicPlan{Topic: t.name, Stage: t.stage, Offsets: t.lag()}, t.fault()
	if t.source != nil {
		plan.Partitions = len(t.source.logs)
	}
	if err == nil && t.stage != Finished {
		_, _, err = carriedSettings(t.source.settings)
	}
	if err == nil && t.stage == New {
		err = m.create(ctx, t, true)
	}
	if plan.Problem = textOf(err); err != nil {
		plan.Stage, plan.Offsets = Refused, 0
	}
	for index := 0; plan.Offsets > 0 && index < plan.Partitions; index++ {
		if source, here := t.logs(index); source.end > max(source.start, here.end) {
			share := float64(source.end-max(source.start, here.end)) / float64(source.end-source.start)
			plan.Bytes += int64(share * float64(sizes[sdk.TopicPartition{Topic: t.name, Partition: int32(index)}]))
		}
	}
	if sizes == nil {
		plan.Bytes = -1
	}
	return plan
}

// Few names the first of many.
func Few(names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

func (c *cluster) brokerSettings(ctx context.Context) (map[string]string, error) {
	entries, err := c.sdk.BrokerConfig(ctx, int32(c.anyBroker()))
	settings := map[string]string{}
	for _, entry := range entries {
		settings[entry.Name] = entry.Value
	}
	return settings, c.fault("read a broker's settings", err)
}

// sharedLimits are the brokers' settings that clients run into if they are lower here, and what raises them.
var sharedLimits = []struct{ name, remedy string }{
	{"transaction.max.timeout.ms", "the agents' --transaction-max-timeout-ms"},
	{"offsets.retention.minutes", "`millrace cluster config set`"},
	{"transactional.id.expiration.ms", "`millrace cluster config set`"},
}

func (m *Migration) planSettings(ctx context.Context, p *Plan, topics []*topic) {
	source, sourceErr := m.source.brokerSettings(ctx)
	here, hereErr := m.here.brokerSettings(ctx)
	number := func(text string) int64 {
		n, _ := strconv.ParseInt(text, 10, 64)
		return n
	}
	if !p.unknown(cmp.Or(sourceErr, hereErr)) {
		for _, limit := range sharedLimits {
			if here[limit.name] != "" && number(source[limit.name]) > number(here[limit.name]) {
				p.note("%s is %s on the source, and %s here: raise it with %s", limit.name, source[limit.name], here[limit.name], limit.remedy)
			}
		}
		const creates = "auto.create.topics.enable"
		if source[creates] == "true" && here[creates] == "false" {
			p.note("the source creates topics on first use, and Millrace does so only with the agents' --auto-create-topics")
		}
	}
	byNote := map[string][]string{}
	for _, t := range topics {
		add := func(note string) { byNote[note] = append(byNote[note], t.name) }
		_, left, _ := carriedSettings(t.source.settings)
		for _, name := range left {
			add("the setting " + name + " is not copied")
		}
		if most := number(here["socket.request.max.bytes"]); most > 0 && number(t.source.setting("max.message.bytes")) > most {
			add(fmt.Sprintf("max.message.bytes allows more than the %d MiB that one request can hold here", most>>20))
		}
		if t.source.setting("remote.storage.enable") == "true" {
			add("tiered records are copied too, but are not in the sizes")
		}
		if slices.ContainsFunc(t.source.logs, func(l log) bool { return l.stable < l.end }) {
			add("a transaction is open, and the copy waits at its first record")
		}
		if t.source.id == ([16]byte{}) {
			add("the source gives no topic id, so the copy gets a new one")
		}
	}
	for _, note := range slices.Sorted(maps.Keys(byNote)) {
		p.note("%s: %s", note, Few(byNote[note]))
	}
}

func (m *Migration) planGroups(ctx context.Context, p *Plan, topics []*topic) {
	groups, err := m.groupsIn(ctx, topics)
	if p.Groups = len(groups); p.unknown(err) {
		return
	}
	listed, err := m.source.admin.ListGroups(ctx)
	p.unknown(m.source.fault("list the groups", err))
	var shares, streams []string
	for _, g := range listed.Sorted() {
		switch g.ProtocolType {
		case shareProtocol:
			shares = append(shares, g.Group)
		case "streams":
			streams = append(streams, g.Group)
		}
	}
	if len(shares) > 0 {
		p.note("share groups' positions and settings are not copied, so let them drain and set them with `millrace group`: %s", Few(shares))
	}
	if len(streams) > 0 {
		p.note("Streams' own group protocol is not served, so start these with group.protocol=classic: %s", Few(streams))
	}
}

func (m *Migration) planACLs(ctx context.Context, p *Plan) {
	carried, left, err := m.sourceACLs(ctx)
	if p.ACLs = len(carried); p.unknown(err) {
		return
	}
	for _, acl := range left {
		p.note("an ACL means nothing here, and is not copied: %s %s to %s on %s %s", acl.Permission, acl.Operation, acl.Principal, acl.Resource, acl.Name)
	}
	if _, err := m.here.sdk.ACLs(ctx, sdk.ACL{}); len(carried) > 0 && errors.Is(err, kerr.SecurityDisabled) {
		p.note("%s", withoutHint(errOpenToAll, ACLs))
	}
}

func (m *Migration) planQuotas(ctx context.Context, p *Plan) {
	quotas, err := m.sourceQuotas(ctx)
	p.unknown(err)
	for _, key := range slices.SortedFunc(maps.Keys(quotas), func(a, b quotaKey) int { return cmp.Or(cmp.Compare(a.entity, b.entity), cmp.Compare(a.name, b.name)) }) {
		unknown, err := m.alterQuota(ctx, quotas[key].entity, kadm.AlterClientQuotaOp{Key: key.name, Value: quotas[key].value}, true)
		if p.unknown(err) {
			return
		}
		if !p.unknown(unknown) {
			p.Quotas++
		}
	}
}

func (m *Migration) planUsers(ctx context.Context, p *Plan) {
	source, err := m.source.sdk.Users(ctx)
	if p.unknown(m.source.fault("list the SCRAM users", err)) || len(source) == 0 {
		return
	}
	here, err := m.here.sdk.Users(ctx)
	p.unknown(m.here.fault("list the SCRAM users", err))
	for _, user := range source {
		if !slices.ContainsFunc(here, func(other sdk.User) bool { return other.Name == user.Name }) {
			p.Users = append(p.Users, user.Name)
		}
	}
}

package console

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/search"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// scanBytes is about the most that one call reads, and maxConcurrentScans how many do at once. Others wait.
	scanBytes, maxConcurrentScans = 32 << 20, 4
	// maxMergedPartitions bounds a topic that is read as a whole, and so a cursor.
	maxMergedPartitions = 20_000
	// A call of a live tail waits tailWait for records, and gives the newest tailRows of them.
	tailWait, tailRows = 5 * time.Second, 100
	// maxConditions bounds each of a search's headers and fields.
	maxConditions = 8
)

var errMoved = errors.New("these records have just moved: try again")

type recordPage struct {
	Rows []recordRow `json:"rows"`
	// ID is the topic's. Restarted is set if a cursor was of an earlier topic of its name, and was passed over.
	ID         string `json:"id"`
	Restarted  bool   `json:"restarted"`
	Partitions int    `json:"partitions"`
	// From is where the page begins, for going the other way, and Next where the one after it does.
	From string `json:"from"`
	Next string `json:"next"`
	// Of all Offsets, Behind lie before From and Left past Next. Held more wait for open transactions.
	Offsets int64 `json:"offsets"`
	Behind  int64 `json:"behind"`
	Left    int64 `json:"left"`
	Held    int64 `json:"held"`
	Bytes   int   `json:"bytes"`
	// Passed is set if every partition has gone past the end of the range of time.
	Passed bool `json:"passed"`
	// WaitMs is how long the user must wait for being over a quota. Nothing was read then.
	WaitMs int64 `json:"waitMs"`
}

// records gives a page of a topic or of one partition. It goes back from "before" or the end, or on from "after", "offset",
// "since" or the start. "floor" is where going back ends, and with "wait" a call waits for records past that.
func (c *Console) records(call *call) (any, error) {
	s, query, err := c.newScan(call)
	if err != nil {
		return nil, err
	}
	p := new(recordPage)
	id, err := c.layOut(call, s, query, p)
	if err == nil && call.text("wait") != "" && len(s.open) == 0 && !p.Restarted {
		c.awaitRecords(call.Context(), s)
		id, err = c.layOut(call, s, query, p)
	}
	if err != nil {
		return nil, err
	}
	from, _ := s.cursor(id)
	p.Rows, p.From = []recordRow{}, from.turned().String()
	p.WaitMs, err = c.reading(call, func(budget int) (fetched int, err error) {
		s.budget = budget
		p.Rows, err = s.run(call.Context())
		return s.fetched, err
	})
	next, left := s.cursor(id)
	p.Next, p.Left, p.Bytes, p.Passed = next.String(), left, s.fetched, s.passed
	return p, err
}

// reading lets a call read in its turn, under its user's quota. It returns how long the user must wait instead, if so.
func (c *Console) reading(call *call, read func(budget int) (fetched int, err error)) (waitMs int64, err error) {
	account := c.Quotas.For(call.caller.User, clientID)
	if wait := account.Wait(quota.Consume); wait > 0 {
		return wait.Milliseconds() + 1, nil
	}
	select {
	case c.scans <- struct{}{}:
		defer func() { <-c.scans }()
	case <-call.Context().Done():
		return 0, errBusy
	}
	fetched, err := read(int(max(min(account.Left(quota.Consume, time.Second), scanBytes), 1)))
	account.Charge(quota.Consume, float64(fetched))
	switch {
	case errors.Is(err, fetch.ErrDamaged):
		return 0, errors.New("an object that holds these records is damaged or missing: run `millrace verify`")
	case err != nil && !errors.Is(err, fetch.ErrGone) && !errors.Is(err, errMoved):
		return 0, errors.New("the records cannot be read from the bucket now, and the agent's log says why") // which names its hosts
	}
	return 0, err
}

func (c *Console) newScan(call *call) (*scan, *search.Query, error) {
	s := &scan{Console: c, limit: pageRows, sinceMs: math.MinInt64, untilMs: math.MaxInt64, decode: c.Schemas.As(call.caller, call.Pattern).Decoder(call.Context())}
	if rows, ok := call.number("rows"); ok {
		s.limit = int(min(max(rows, 1), tailRows))
	}
	if ms, ok := call.number("until"); ok {
		s.untilMs = ms
	}
	since, hasSince := call.number("since")
	_, hasOffset := call.number("offset")
	if s.backward = !hasSince && !hasOffset && !call.Form.Has("after"); hasSince {
		s.sinceMs = since
	}
	s.pausesAtUntil = !s.backward && call.text("beyond") == ""
	query, err := queryOf(call)
	if err == nil && !query.Empty() {
		decode := func(data []byte) []byte {
			if text, _, err := s.decode(data); err == nil {
				return text
			}
			return nil
		}
		s.matches = func(r record.Record) bool {
			return query.Matches(search.Record{Key: r.Key, Value: r.Value, Headers: r.Headers()}, decode)
		}
	}
	return s, query, err
}

func queryOf(call *call) (*search.Query, error) {
	q := &search.Query{Text: call.text("text")}
	if key := call.text("key"); key != "" {
		q.Key = []byte(key)
	}
	if max(len(call.Form["header"]), len(call.Form["field"])) > maxConditions {
		return nil, refuse(http.StatusBadRequest, "a search takes up to %d headers, and as many fields", maxConditions)
	}
	var mistake error
	for _, text := range call.Form["header"] {
		h, err := search.ParseHeader(text)
		q.Headers, mistake = append(q.Headers, h), cmp.Or(mistake, err)
	}
	for _, text := range call.Form["field"] {
		f, err := search.ParseField(text)
		q.Fields, mistake = append(q.Fields, f), cmp.Or(mistake, err)
	}
	if mistake != nil {
		return nil, refusal{http.StatusBadRequest, mistake}
	}
	return q, nil
}

// readable returns the call's topic, and the partitions of it that are meant.
func readable(call *call, s *state.State) (t *state.Topic, first, count int, err error) {
	t, err = namedTopic(call, s)
	switch index, one := call.number("partition"); {
	case err != nil:
		return nil, 0, 0, err
	case !call.mayHave(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, t.Name):
		return nil, 0, 0, refuse(http.StatusForbidden, "browsing records needs READ on the topic")
	case one && index >= int64(len(t.Partitions)):
		return nil, 0, 0, refuse(http.StatusNotFound, "the topic has partitions 0 to %d", len(t.Partitions)-1)
	case one:
		return t, int(index), 1, nil
	case len(t.Partitions) > maxMergedPartitions:
		return nil, 0, 0, refuse(http.StatusBadRequest, "a topic of over %d partitions is read one partition at a time: choose one", maxMergedPartitions)
	}
	return t, 0, len(t.Partitions), nil
}

// layOut gives a scan its lanes, and the page its totals.
func (c *Console) layOut(call *call, scan *scan, query *search.Query, page *recordPage) (id state.TopicID, err error) {
	var from, floor *cursor
	for name, into := range map[string]**cursor{"before": &from, "after": &from, "floor": &floor} {
		if text := call.text(name); text != "" {
			parsed, err := parseCursor(text)
			if *into = &parsed; err != nil {
				return id, err
			}
		}
	}
	offset, _ := call.number("offset")
	c.Journal.Walk(func(s *state.State, pause func()) {
		t, first, count, refused := readable(call, s)
		if err = refused; err != nil {
			return
		}
		*page, id, scan.lanes, scan.open = recordPage{ID: hex.EncodeToString(t.ID[:]), Partitions: len(t.Partitions)}, t.ID, nil, nil
		if page.Restarted = from != nil && from.topic != id || floor != nil && floor.topic != id; page.Restarted {
			from, floor = nil, nil
		}
		likely := search.LikelyPartitions(query.Key, len(t.Partitions))
		for i := range count {
			l := &lane{id: state.PartitionID{Topic: t.Number, Index: int32(first + i)}, mark: mark{offset, unknownMs}}
			p := s.Partition(l.id)
			if p == nil {
				err = fetch.ErrGone
				return
			}
			if l.low, l.high, l.first = p.Start, s.Visible(l.id), slices.Contains(likely, l.id.Index); from != nil {
				l.mark = from.at(i)
			} else if scan.backward {
				l.offset = l.high
			}
			if floor != nil {
				l.low = min(max(l.low, floor.at(i).offset), l.high)
			}
			scan.add(p, l)
			page.Offsets, page.Behind, page.Held = page.Offsets+l.high-l.low, page.Behind+l.high-l.low-scan.unread(l), page.Held+p.End-l.high
			pause()
		}
	})
	return id, err
}

// awaitRecords returns when one of a scan's partitions has grown or gone, or after tailWait.
func (c *Console) awaitRecords(ctx context.Context, s *scan) {
	request := &fetch.Request{MinBytes: 1, MaxBytes: 1, ReadCommitted: true, MaxWait: tailWait}
	for _, l := range s.lanes {
		request.Wants = append(request.Wants, fetch.Want{Partition: l.id, Offset: l.high})
	}
	c.Reader.Await(ctx, request)
}

// record gives one in full.
func (c *Console) record(call *call) (any, error) {
	var id state.PartitionID
	var err error
	offset, _ := call.number("offset")
	c.Journal.View(func(s *state.State) {
		t, index, _, refused := readable(call, s)
		if err = refused; err != nil {
			return
		}
		switch id = (state.PartitionID{Topic: t.Number, Index: int32(index)}); {
		case call.text("id") != "" && call.text("id") != hex.EncodeToString(t.ID[:]):
			err = refuse(http.StatusNotFound, "the record was in an earlier topic of this name, which has been deleted")
		case offset < s.Partition(id).Start:
			err = refuse(http.StatusNotFound, "the record has been deleted: the partition now starts at offset %d", s.Partition(id).Start)
		case offset >= s.Visible(id):
			err = refuse(http.StatusNotFound, "there is no record at this offset yet, or it waits for an open transaction")
		}
	})
	if err != nil {
		return nil, err
	}
	var found *recordRow
	waitMs, err := c.reading(call, func(int) (int, error) {
		walked, err := c.Reader.Walk(call.Context(), id, offset, offset+1, 1, func(r record.Record, aborted bool) bool {
			row, _ := decoder(c.Schemas.As(call.caller, call.Pattern).Decoder(call.Context())).row(id.Index, r, aborted, inFull)
			found = &row
			return false
		})
		return walked.Bytes, err
	})
	switch {
	case waitMs > 0:
		return nil, refuse(http.StatusTooManyRequests, "you are over your consumer_byte_rate")
	case err == nil && found == nil:
		return nil, refuse(http.StatusNotFound, "this offset holds no record: it is the end of a transaction, or was compacted away")
	}
	return found, err
}

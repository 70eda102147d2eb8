package console

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// maxShownBytes, maxShownHexBytes and maxShownHeaders bound what is shown of one record.
	maxShownBytes    = 16 << 10
	maxShownHexBytes = 1 << 10
	maxShownHeaders  = 32
	// browseBytes is how much one call reads.
	browseBytes = 4 << 20
	// tailWait is how long a call of a live tail waits for records.
	tailWait = 5 * time.Second
)

// shown is bytes as a person can read them.
type shown struct {
	// Kind is null, text, json or hex.
	Kind  string `json:"kind"`
	Text  string `json:"text"`
	Bytes int    `json:"bytes"`
	Cut   bool   `json:"cut"`
	// Schema is the id under which it was decoded. Undecoded says why it was not, if it seems to have one.
	Schema    int32  `json:"schema,omitempty"`
	Undecoded string `json:"undecoded,omitempty"`
}

func show(data []byte) shown {
	s := shown{Kind: "text", Bytes: len(data), Cut: len(data) > maxShownBytes}
	head := data[:min(len(data), maxShownBytes)]
	unprintable := func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }
	var laidOut bytes.Buffer
	switch {
	case data == nil:
		s.Kind = "null"
	case !utf8.Valid(data) || bytes.ContainsFunc(head, unprintable):
		s.Kind, s.Text, s.Cut = "hex", strings.TrimSuffix(hex.Dump(data[:min(len(data), maxShownHexBytes)]), "\n"), len(data) > maxShownHexBytes
	// Laid out here, since a browser would round long numbers. Deep nesting would make that huge.
	case !s.Cut && bytes.ContainsAny(data, "{[") && bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) < 500 &&
		json.Indent(&laidOut, data, "", "  ") == nil && laidOut.Len() <= 4*maxShownBytes:
		s.Kind, s.Text = "json", laidOut.String()
	default:
		s.Text = strings.ToValidUTF8(string(head), "")
	}
	return s
}

type recordRow struct {
	Offset  int64      `json:"offset"`
	Ms      int64      `json:"ms"`
	Key     shown      `json:"key"`
	Value   shown      `json:"value"`
	Headers [][2]shown `json:"headers"`
	Aborted bool       `json:"aborted"`
}

type recordPage struct {
	Rows       []recordRow `json:"rows"`
	Partitions int         `json:"partitions"`
	Start      int64       `json:"start"`
	Stable     int64       `json:"stable"`
	End        int64       `json:"end"`
	// From is where the page begins, and Next where the one after it does.
	From int64 `json:"from"`
	Next int64 `json:"next"`
	Size int   `json:"size"`

	decode func([]byte) (text []byte, id int32, err error)
}

// records reads from an offset, from a time, or else the newest. It stops at an open transaction.
func (c *Console) records(call *call) (any, error) {
	p := &recordPage{Rows: []recordRow{}, Size: pageRows, decode: c.Schemas.As(call.caller, call.Pattern).Decoder(call.Context())}
	id, err := c.locate(call, p)
	if err != nil {
		return nil, err
	}
	p.From = p.Stable - pageRows
	if offset, ok := call.number("offset"); ok {
		p.From = offset
	} else if ms, ok := call.number("time"); ok {
		found, err := c.Reader.FirstAtOrAfter(call.Context(), id, ms)
		if err != nil {
			return nil, err
		}
		if p.From = found.Offset; found.Offset < 0 {
			p.From = p.End
		}
	}
	p.From = min(max(p.From, p.Start), p.End)
	p.Next = p.From

	request := &fetch.Request{Wants: []fetch.Want{{Partition: id, Offset: p.From, MaxBytes: browseBytes}}, MinBytes: 1, MaxBytes: browseBytes, ReadCommitted: true}
	if call.text("wait") != "" {
		request.MaxWait = tailWait
	}
	defer c.Reader.Fetch(call.Context(), request)()
	got := &request.Wants[0]
	if got.Refusal != "" {
		return nil, errors.New("these records have just been deleted: try again")
	}
	if got.Err != nil {
		return nil, got.Err
	}
	p.Start, p.Stable, p.End = got.Start, got.Stable, got.End
	for batch, err := range record.Split(got.Records) {
		if err == nil && len(p.Rows) < pageRows {
			err = p.add(batch, got.Aborted)
		}
		if err != nil {
			return nil, err
		}
	}
	return p, nil
}

// locate finds the call's partition, and notes its offsets in the page.
func (c *Console) locate(call *call, p *recordPage) (id state.PartitionID, err error) {
	index, _ := call.number("partition")
	c.Journal.View(func(s *state.State) {
		var t *state.Topic
		switch t, err = namedTopic(call, s); {
		case err != nil:
		case !call.mayHave(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, t.Name):
			err = refuse(http.StatusForbidden, "browsing records needs READ on the topic")
		case index >= int64(len(t.Partitions)):
			err = refuse(http.StatusNotFound, "the topic has partitions 0 to %d", len(t.Partitions)-1)
		default:
			partition := t.Partitions[index]
			id = state.PartitionID{Topic: t.Number, Index: int32(index)}
			p.Partitions, p.Start, p.Stable, p.End = len(t.Partitions), partition.Start, s.Visible(id), partition.End
		}
	})
	return id, err
}

func (p *recordPage) add(batch record.Batch, aborted []segment.AbortedTxn) error {
	p.Next = batch.EndOffset()
	if batch.Control() {
		return nil
	}
	dropped := batch.Transactional() && slices.ContainsFunc(aborted, func(a segment.AbortedTxn) bool {
		return a.ProducerID == batch.ProducerID() && a.First <= batch.BaseOffset() && batch.BaseOffset() <= a.Last
	})
	return batch.Walk(func(r record.Record) bool {
		if len(p.Rows) == pageRows {
			p.Next = r.Offset
			return false
		}
		if r.Offset < p.From {
			return true
		}
		row := recordRow{Offset: r.Offset, Ms: r.Timestamp, Key: p.showDecoded(r.Key), Value: p.showDecoded(r.Value), Headers: [][2]shown{}, Aborted: dropped}
		for key, value := range r.Headers() {
			if row.Headers = append(row.Headers, [2]shown{show(key), show(value)}); len(row.Headers) == maxShownHeaders {
				break
			}
		}
		p.Rows = append(p.Rows, row)
		return true
	})
}

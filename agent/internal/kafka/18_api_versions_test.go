package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/format"
)

func TestAnAPIIsAdvertisedOnlyFromItsFormat(t *testing.T) {
	table := map[kmsg.Key]API{kmsg.Fetch: {}, kmsg.ShareFetch: {From: format.V2}}
	if before, after := advertised(table, format.V1), advertised(table, format.V2); len(before) != 1 || before[0].ApiKey != int16(kmsg.Fetch) || len(after) != 2 {
		t.Fatalf("format 1 advertises %v, and format 2 %v", before, after)
	}
}

package millracetest_test

import (
	"net"
	"os"
	"testing"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/sdk/millracetest"
)

func TestBrokersAreSeparateAndLeaveNothing(t *testing.T) {
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	var addrs []string
	t.Run("two at once", func(t *testing.T) {
		for range 2 {
			addr := millracetest.Start(t).Addr()
			addrs = append(addrs, addr)
			producer, err := sdk.NewProducer(sdk.String(), sdk.String(), sdk.Brokers(addr))
			if err != nil {
				t.Fatal(err)
			}
			receipt, err := producer.Send(t.Context(), sdk.Message[string, string]{Topic: "orders", Key: "ada"})
			if err != nil || receipt.Offset != 0 {
				t.Errorf("got offset %d and %v, want an empty broker", receipt.Offset, err)
			}
			if err := producer.Close(); err != nil {
				t.Error(err)
			}
		}
	})
	for _, addr := range addrs {
		if conn, err := net.Dial("tcp", addr); err == nil {
			t.Errorf("%s still listens", addr)
			_ = conn.Close()
		}
	}
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

package client

import (
	"errors"

	"github.com/millrace/millrace/sdk"
)

// shareBatch is how many records `consume --share` locks at once, at most.
const shareBatch = 500

func consumeShare(c call, t *target, flags consumeFlags) (err error) {
	batch := shareBatch
	if flags.limit > 0 {
		batch = min(batch, flags.limit)
	}
	// Locking only what is polled spares the records that it would never print a delivery.
	consumer, err := sdk.NewShareConsumer(sdk.Bytes(), sdk.Bytes(),
		append(t.options(), sdk.Topics(c.args[0]), sdk.Group(flags.share), sdk.Acquire(sdk.RecordLimit), sdk.MaxPollRecords(batch))...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, consumer.Close()) }() // which releases what was not printed

	for printed := 0; flags.limit == 0 || printed < flags.limit; {
		deliveries, err := consumer.Poll(c.ctx)
		if err != nil && c.ctx.Err() != nil {
			return nil // Ctrl-C is how following a topic ends
		} else if err != nil {
			return err
		}
		if flags.limit > 0 {
			deliveries = deliveries[:min(len(deliveries), flags.limit-printed)]
		}
		records := make([]rawRecord, len(deliveries))
		for i, d := range deliveries {
			records[i] = d.Record
		}
		if err := flags.format.print(c.out, records); err != nil {
			return err
		}
		for _, d := range deliveries {
			d.Accept()
		}
		printed += len(deliveries)
	}
	return nil
}

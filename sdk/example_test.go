package sdk_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	_ "modernc.org/sqlite"

	"github.com/millrace/millrace/sdk"
)

type Order struct {
	Item  string `json:"item"`
	Cents int    `json:"cents"`
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// seed writes values to a new topic of one partition, for the examples to read.
func seed(topic string, values ...string) {
	admin, err := sdk.NewAdmin(sdk.Brokers(broker.Addr()))
	must(err)
	defer admin.Close()
	must(admin.CreateTopic(context.Background(), topic, 1, nil))
	producer, err := sdk.NewProducer(sdk.String(), sdk.String(), sdk.Brokers(broker.Addr()))
	must(err)
	for _, value := range values {
		producer.SendAsync(context.Background(), sdk.Message[string, string]{Topic: topic, Value: value}, nil)
	}
	must(producer.Close())
}

func Example() {
	ctx := context.Background()
	producer, err := sdk.NewProducer(sdk.String(), sdk.JSON[Order](), sdk.Brokers(broker.Addr()))
	must(err)
	receipt, err := producer.Send(ctx, sdk.Message[string, Order]{Topic: "orders", Key: "ada", Value: Order{"tea", 350}})
	must(err)
	must(producer.Close())
	fmt.Println("written at offset", receipt.Offset)

	consumer, err := sdk.NewConsumer(sdk.String(), sdk.JSON[Order](), sdk.Brokers(broker.Addr()),
		sdk.Topics("orders"), sdk.StartAt(sdk.Earliest()), sdk.UntilEnd())
	must(err)
	for record, err := range consumer.Records(ctx) {
		must(err)
		fmt.Println(record.Key, "ordered", record.Value.Item)
	}
	must(consumer.Close())
	// Output:
	// written at offset 0
	// ada ordered tea
}

func ExampleProducer_SendAsync() {
	ctx := context.Background()
	producer, err := sdk.NewProducer(sdk.String(), sdk.String(), sdk.Brokers(broker.Addr()))
	must(err)
	for _, page := range []string{"/", "/about"} {
		producer.SendAsync(ctx, sdk.Message[string, string]{Topic: "clicks", Key: "ada", Value: page}, func(receipt sdk.Receipt, err error) {
			fmt.Println(page, receipt.Offset, err)
		})
	}
	must(producer.Close()) // waits for the callbacks
	// Output:
	// / 0 <nil>
	// /about 1 <nil>
}

func ExampleProducer_Transact() {
	ctx := context.Background()
	producer, err := sdk.NewProducer(sdk.String(), sdk.JSON[int](), sdk.Brokers(broker.Addr()), sdk.TransactionalID("teller-1"))
	must(err)
	err = producer.Transact(ctx, func(tx *sdk.Tx[string, int]) error {
		return errors.Join(
			tx.Send(ctx, sdk.Message[string, int]{Topic: "ledger", Key: "ada", Value: -100}),
			tx.Send(ctx, sdk.Message[string, int]{Topic: "ledger", Key: "bob", Value: +100}),
		)
	})
	fmt.Println("committed:", err == nil)
	must(producer.Close())
	// Output: committed: true
}

func ExampleConsumer_AtLeastOnce() {
	seed("shipments", `{"item":"tea"}`, `not JSON`, `{"item":"jam"}`)

	consumer, err := sdk.NewConsumer(sdk.String(), sdk.JSON[Order](), sdk.Brokers(broker.Addr()),
		sdk.Topics("shipments"), sdk.Group("packing"), sdk.StartAt(sdk.Earliest()), sdk.UntilEnd(),
		sdk.OnDecodeError(func(bad *sdk.DecodeError) error {
			fmt.Printf("setting aside offset %d: %s\n", bad.Record.Offset, bad.Record.Value)
			return nil
		}))
	must(err)
	must(consumer.AtLeastOnce(context.Background(), func(_ context.Context, record sdk.Record[string, Order]) error {
		fmt.Println("packing", record.Value.Item)
		return nil
	}))
	must(consumer.Close())
	// Output:
	// packing tea
	// setting aside offset 1: not JSON
	// packing jam
}

func ExampleExactlyOnce() {
	seed("baskets", `{"item":"tea","cents":350}`)

	baskets, err := sdk.NewConsumer(sdk.String(), sdk.JSON[Order](), sdk.Brokers(broker.Addr()),
		sdk.Topics("baskets"), sdk.Group("invoicing"), sdk.StartAt(sdk.Earliest()), sdk.UntilEnd())
	must(err)
	invoices, err := sdk.NewProducer(sdk.String(), sdk.JSON[int](), sdk.Brokers(broker.Addr()), sdk.TransactionalID("invoicing-1"))
	must(err)
	must(sdk.ExactlyOnce(context.Background(), baskets, invoices,
		func(ctx context.Context, basket sdk.Record[string, Order], tx *sdk.Tx[string, int]) error {
			fmt.Println("invoicing", basket.Value.Cents)
			return tx.Send(ctx, sdk.Message[string, int]{Topic: "invoices", Key: basket.Key, Value: basket.Value.Cents})
		}))
	must(errors.Join(baskets.Close(), invoices.Close()))
	// Output: invoicing 350
}

func ExampleConsumer_ExactlyOnceSQL() {
	seed("sales", `{"cents":350}`, `{"cents":150}`)
	ctx := context.Background()
	db, err := sql.Open("sqlite", "file:shop?mode=memory&cache=shared")
	must(err)
	_, err = db.Exec("CREATE TABLE sales (cents INTEGER)")
	must(err)
	store, err := sdk.NewOffsetStore(ctx, db, "bookkeeping")
	must(err)

	for range 2 { // the second run finds nothing left to do
		consumer, err := sdk.NewConsumer(sdk.String(), sdk.JSON[Order](), sdk.Brokers(broker.Addr()),
			sdk.Topics("sales"), sdk.StartAt(sdk.Earliest()), sdk.UntilEnd())
		must(err)
		must(consumer.ExactlyOnceSQL(ctx, store, func(ctx context.Context, tx *sql.Tx, sale sdk.Record[string, Order]) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO sales VALUES (?)", sale.Value.Cents)
			return err
		}))
		must(consumer.Close())
	}

	var total int
	must(db.QueryRow("SELECT SUM(cents) FROM sales").Scan(&total))
	fmt.Println(total)
	must(db.Close())
	// Output: 500
}

func ExampleSettings() {
	_, err := sdk.NewProducer(sdk.Bytes(), sdk.Bytes(), sdk.Settings(map[string]string{"acks": "all", "linger.msec": "20"}))
	fmt.Println(err)
	// Output: invalid configuration: unknown setting "linger.msec": did you mean "linger.ms"?
}

func ExampleAdmin_PlanReset() {
	seed("audit", "a", "b", "c")
	ctx := context.Background()
	admin, err := sdk.NewAdmin(sdk.Brokers(broker.Addr()))
	must(err)
	defer admin.Close()

	plan, err := admin.PlanReset(ctx, "archiver", sdk.AtOffset(1), "audit")
	must(err)
	must(admin.ApplyReset(ctx, "archiver", plan))
	group, err := admin.DescribeGroup(ctx, "archiver")
	must(err)
	fmt.Println("lag:", group.Lag)
	// Output: lag: 2
}

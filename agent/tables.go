package agent

import (
	"net"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/agent/internal/icebergapi"
	"github.com/millrace/millrace/agent/internal/tables"
	"github.com/millrace/millrace/internal/table"
)

// Only faults.go changes these. With hastyTables they may commit as often as in `millrace dev`.
var (
	hastyTables     bool
	firstTableSweep = 10 * time.Minute
)

func (a *Agent) startTables() {
	a.tables = tables.New(tables.Config{
		Journal: a.journal, Slots: a.slots, Reader: a.reader, Schemas: a.schemas, Bucket: a.nameplate.Bucket, Store: table.StoreAt(a.nameplate.URL),
		CatalogURL: a.catalogURL(), Yielding: a.upkeep.Yielding, FirstSweep: firstTableSweep, Logger: a.log,
	})
	a.metrics.Registry.MustRegister(prometheus.CollectorFunc(a.tables.Collect))
	a.onClose(inBackground(a.tables.Run))
}

// catalogURL has the host that Kafka's clients are told, unless --http names one.
func (a *Agent) catalogURL() string {
	if a.httpListener == nil {
		return ""
	}
	scheme, address := "http://", a.HTTPAddr()
	if a.httpTLS != nil {
		scheme = "https://"
	}
	if a.httpListener.Addr().(*net.TCPAddr).IP.IsUnspecified() {
		host, _, _ := net.SplitHostPort(a.Addr())
		_, port, _ := net.SplitHostPort(address)
		address = net.JoinHostPort(host, port)
	}
	return scheme + address + icebergapi.Root
}

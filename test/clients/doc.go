// Package clients runs the same scenarios with every Kafka client library that we vouch for, against
// agents on real MinIO and etcd: `make test-clients`.
//
// Each library has a driver that turns a few verbs into its calls, and changes no setting that a
// scenario does not name. Those in drivers/ are programs that read a request a line, as JSON, and
// answer each on a thread of its own, so that one process serves all scenarios at once.
package clients

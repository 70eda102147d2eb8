// Package conformance holds black-box tests of what Kafka's protocol promises. They run on Millrace
// and, to show that they expect the right things, on Apache Kafka.
//
// Two variables choose the broker:
//
//	CONFORMANCE_TARGET  millrace (the default), kafka or kafka3: what to start, and whose
//	                    deliberate differences to expect
//	CONFORMANCE_BROKER  the host:port of a running cluster of one broker, to use instead of starting one
//
// Pass -count=1 when you change them, since Go's test cache does not see them.
//
// The tests leave topics and groups behind and briefly alter a cluster-wide default, so never point
// them at a cluster that matters. On kafka3 only the tests named TestVersions... apply: it is there
// for the old request versions that Kafka 4 dropped.
package conformance

// Package format numbers the ways in which Millrace has stored things, in etcd and in the bucket.
//
// A cluster has one format, which only rises. Every command, checkpoint section and object layout says
// from which format it exists, and is not written before the cluster has reached that. So builds of
// two formats run side by side, and the newer can be rolled back, until `millrace upgrade finalize`.
package format

import (
	"errors"
	"fmt"
)

// Version is a format's number.
type Version uint8

const (
	// V1 is the first format.
	V1 Version = 1 + iota
	// V2 cuts checkpoints into tagged sections, keeps digests of the journal, has intake objects carry
	// its newest entries, and lets a partition have gaps.
	V2

	// Newest is the highest that this build reads and writes, and the one at which it founds clusters.
	Newest = V2
)

// Feature is the name under which Kafka's ApiVersions shows a cluster's format, and UpdateFeatures raises it.
const Feature = "millrace.format"

var (
	// ErrNewer means that a later release wrote something.
	ErrNewer = errors.New("written in a newer format")
	// ErrNotFinalized means that something needs a format which the cluster has not reached.
	ErrNotFinalized = errors.New("the cluster's format is too old")
)

// CheckReadable refuses a stored version that this build does not know.
func (v Version) CheckReadable() error {
	if v > Newest {
		return fmt.Errorf("%w: found format %d, and this build reads up to %d: upgrade Millrace", ErrNewer, v, Newest)
	}
	return nil
}

// Allows refuses a feature that exists from a later format than the cluster's, which is v.
func (v Version) Allows(feature string, from Version) error {
	if v < from {
		return fmt.Errorf("%w: %s needs format %d, and it has %d: upgrade every agent, and run `millrace upgrade finalize`", ErrNotFinalized, feature, from, v)
	}
	return nil
}

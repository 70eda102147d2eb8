package conformance

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

func (c conn) apiVersions() *kmsg.ApiVersionsResponse {
	c.Helper()
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = clientID, "1.0"
	return call[*kmsg.ApiVersionsResponse](c, req)
}

func TestVersionsOfApiVersions(t *testing.T) {
	start(t).eachVersion(kmsg.ApiVersions, func(c conn, version int16) {
		resp := c.apiVersions()
		c.expect("ApiVersions", resp.ErrorCode, nil)
		c.check("it lists Produce", slices.ContainsFunc(resp.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == 0 }))
		for _, feature := range resp.SupportedFeatures {
			c.check("no feature starts at 0 before v4, or Java 3.6 never connects", version >= 4 || feature.MinVersion > 0)
		}
	})
}

// librdkafka turns features off, in silence, unless these very versions are in range. Other clients
// send old ones without looking.
func TestVersionsThatClientsLookFor(t *testing.T) {
	c := start(t)
	old := map[kmsg.Key]int16{kmsg.Produce: 0, kmsg.Fetch: 2, kmsg.ListOffsets: 0, kmsg.Metadata: 0, kmsg.InitProducerID: 0,
		kmsg.FindCoordinator: 0, kmsg.JoinGroup: 0, kmsg.SyncGroup: 0, kmsg.Heartbeat: 0, kmsg.LeaveGroup: 0,
		kmsg.OffsetCommit: 1, kmsg.OffsetFetch: 1, kmsg.DescribeGroups: 0, kmsg.CreateTopics: 0, kmsg.DescribeConfigs: 0,
		kmsg.SASLHandshake: 0, kmsg.SASLAuthenticate: 0, kmsg.DescribeACLs: 2}
	recent := map[kmsg.Key]int16{kmsg.Produce: 12, kmsg.Fetch: 17, kmsg.ListOffsets: 7, kmsg.Metadata: 12, kmsg.EndTxn: 5,
		kmsg.TxnOffsetCommit: 5, kmsg.OffsetCommit: 9, kmsg.OffsetFetch: 9, kmsg.ConsumerGroupHeartbeat: 1, kmsg.SASLHandshake: 1}
	for _, versions := range map[string][]map[kmsg.Key]int16{"kafka3": {old}, "kafka": {recent}, "millrace": {old, recent}}[target] {
		for key, version := range versions {
			if api, ok := c.served[key]; !ok || version < api.MinVersion || version > api.MaxVersion {
				t.Errorf("%s v%d is not served", key.Name(), version)
			}
		}
	}
}

func TestTooNewApiVersionsIsAnsweredInTheOldestForm(t *testing.T) {
	c := start(t)
	c.at(kmsg.ApiVersions, 99).send(kmsg.NewPtrApiVersionsRequest())
	resp := receive[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{Version: 0})
	c.expect("ApiVersions v99", resp.ErrorCode, kerr.UnsupportedVersion)
	c.check("it gives the range to try", slices.ContainsFunc(resp.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool {
		return kmsg.Key(api.ApiKey) == kmsg.ApiVersions && api.MaxVersion >= 3
	}))
	c.expect("the retry on the same connection", c.apiVersions().ErrorCode, nil)
}

// kafka-python writes both before it reads.
func TestMetadataMayFollowApiVersionsAtOnce(t *testing.T) {
	c := start(t).at(kmsg.ApiVersions, 0).at(kmsg.Metadata, 0)
	versions, metadata := &kmsg.ApiVersionsRequest{}, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	c.send(versions, metadata)
	c.expect("ApiVersions", receive[*kmsg.ApiVersionsResponse](c, versions).ErrorCode, nil)
	equal(c, "brokers", len(receive[*kmsg.MetadataResponse](c, metadata).Brokers), 1)
}

func TestBadFramesCloseTheConnection(t *testing.T) {
	c := start(t)
	metadata := func(c conn) []byte { return c.frame(metadataRequest("a-topic")) }
	for name, frame := range map[string]func(c conn) []byte{
		"another protocol":     func(conn) []byte { return []byte("GET / HTTP/1.1\r\n\r\n") },
		"over the size limit":  func(conn) []byte { return []byte{0x7f, 0xff, 0xff, 0xff} },
		"negative size":        func(conn) []byte { return []byte{0xff, 0xff, 0xff, 0xfe} },
		"shorter than headers": func(conn) []byte { return []byte{0, 0, 0, 2, 0, 3} },
		"unknown version":      func(c conn) []byte { return metadata(c.at(kmsg.Metadata, 99)) },
		"unknown request": func(c conn) []byte {
			frame := metadata(c)
			binary.BigEndian.PutUint16(frame[4:], 9999)
			return frame
		},
		"body cut short": func(c conn) []byte {
			frame := metadata(c)
			frame = frame[:len(frame)-8]
			binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
			return frame
		},
	} {
		c.run(name, func(c conn) {
			_, err := c.wire.Write(frame(c))
			rig.Must(c, err)
			c.expectHangUp()
		})
	}
}

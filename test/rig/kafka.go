package rig

import (
	"archive/zip"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kafka is a release of Apache Kafka, whose jars test/kafka/pom.xml names.
type Kafka string

// The releases that `make tools` installs. Kafka3 is the last that speaks the oldest request versions.
const (
	Kafka4 Kafka = "4.3.1"
	Kafka3 Kafka = "3.9.1"
)

// toolClasses maps NAME in Kafka's kafka-NAME.sh to the main class. Its package differs by release.
var toolClasses = map[string]string{
	"acls":                         "AclCommand",
	"broker-api-versions":          "BrokerApiVersionsCommand",
	"cluster":                      "ClusterTool",
	"configs":                      "ConfigCommand",
	"connect-distributed":          "ConnectDistributed",
	"connect-mirror-maker":         "MirrorMaker",
	"console-consumer":             "ConsoleConsumer",
	"console-producer":             "ConsoleProducer",
	"console-share-consumer":       "ConsoleShareConsumer",
	"share-groups":                 "ShareGroupCommand",
	"consumer-groups":              "ConsumerGroupCommand",
	"consumer-perf-test":           "ConsumerPerformance",
	"delete-records":               "DeleteRecordsCommand",
	"dump-log":                     "DumpLogSegments",
	"features":                     "FeatureCommand",
	"get-offsets":                  "GetOffsetShell",
	"groups":                       "GroupsCommand",
	"log-dirs":                     "LogDirsCommand",
	"producer-perf-test":           "ProducerPerformance",
	"storage":                      "StorageTool",
	"streams-application-reset":    "StreamsResetter",
	"topics":                       "TopicCommand",
	"transactional-message-copier": "TransactionalMessageCopier",
	"transactions":                 "TransactionsCommand",
	"verifiable-consumer":          "VerifiableConsumer",
	"verifiable-producer":          "VerifiableProducer",
}

func (k Kafka) jarDir(t T) string {
	t.Helper()
	dir := filepath.Join(ToolsDir(), "kafka-"+string(k))
	if _, err := os.Stat(filepath.Join(dir, "pom.xml")); err != nil {
		t.Fatalf("Apache Kafka %s is not in %s: run `make tools`", k, dir)
	}
	return dir
}

// Java returns a command that runs a main class or a .java file with this release on its class path.
// Options for the JVM may come first. It is tuned to start quickly, not to be measured.
func (k Kafka) Java(t T, args ...string) *exec.Cmd {
	t.Helper()
	return k.java(t, append([]string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}, args...)...)
}

func (k Kafka) java(t T, args ...string) *exec.Cmd {
	t.Helper()
	return Command(t, "java", append([]string{"-cp", filepath.Join(k.jarDir(t), "*"), "-Xmx1g",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"}, args...)...)
}

// Tool returns a command that runs what Kafka ships as kafka-NAME.sh.
func (k Kafka) Tool(t T, name string, args ...string) *exec.Cmd {
	t.Helper()
	file := "/" + toolClasses[name] + ".class"
	for _, artifact := range []string{"kafka-tools", "kafka_2.13", "connect-runtime", "connect-mirror"} {
		jar, err := zip.OpenReader(filepath.Join(k.jarDir(t), artifact+"-"+string(k)+".jar"))
		Must(t, err)
		i := slices.IndexFunc(jar.File, func(f *zip.File) bool { return strings.HasSuffix(f.Name, file) })
		Must(t, jar.Close())
		if i >= 0 {
			class := strings.ReplaceAll(strings.TrimSuffix(jar.File[i].Name, ".class"), "/", ".")
			return k.Java(t, append([]string{class}, args...)...)
		}
	}
	t.Fatalf("Apache Kafka %s has no tool %q that the rig knows", k, name)
	return nil
}

// Broker is a running Apache Kafka of one node. Addr is the host:port for clients.
type Broker struct {
	*Process
	Addr string

	controller string
}

// StartBroker starts one node that is its own controller. Each setting is a "key=value".
func (k Kafka) StartBroker(t T, settings ...string) *Broker {
	t.Helper()
	return k.startNode(t, FreeAddr(t), FreeAddr(t), settings)
}

func (k Kafka) startNode(t T, addr, controller string, settings []string) *Broker {
	t.Helper()
	dir := t.TempDir()
	config := filepath.Join(dir, "server.properties")
	Must(t, os.WriteFile(config, fmt.Appendf(nil, brokerSettings, addr, controller, dir, strings.Join(settings, "\n")), 0o600))
	Run(t, k.Tool(t, "storage", "format", "--config", config, "--cluster-id", "bWlsbHJhY2UtdGVzdC1yaQ"))

	client, err := kgo.NewClient(kgo.SeedBrokers(addr))
	Must(t, err)
	t.Cleanup(client.Close)
	listsItself := func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
		if err == nil && len(resp.Brokers) == 0 {
			err = fmt.Errorf("%s lists no brokers", addr)
		}
		return err
	}
	return &Broker{Start(t, "Kafka "+string(k), k.java(t, "kafka.Kafka", config), listsItself), addr, controller}
}

const brokerSettings = `node.id=1
process.roles=broker,controller
listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s
advertised.listeners=PLAINTEXT://%[1]s
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[2]s
log.dirs=%[3]s/data
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=4
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=4
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.num.partitions=4
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
%[4]s
`

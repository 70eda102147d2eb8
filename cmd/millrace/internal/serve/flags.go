package serve

import (
	"io"
	"log/slog"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/cmd/millrace/internal/cli"
)

// options is a command's flags. Most are bound straight to the config; complete turns the rest into it.
type options struct {
	config agent.Config

	zoneSubnets                             []string
	superuserPasswordFile, etcdPasswordFile string
	zoneFromECS                             bool
	zoneFromNode, kubernetesCredentials     string
	logFormat                               string
	logLevel                                slog.Level
}

func (o *options) addEtcdFlags(f *pflag.FlagSet) {
	e := &o.config.Etcd
	f.StringSliceVar(&e.URLs, "etcd", nil, "`URLs` of etcd's members")
	f.StringVar(&e.Prefix, "etcd-prefix", e.Prefix, "`prefix` of this cluster's keys in etcd")
	f.StringVar(&e.CAFile, "etcd-ca", "", "PEM `file` of the CA that signed etcd's certificates")
	f.StringVar(&e.CertFile, "etcd-cert", "", "PEM `file` of the client certificate for etcd")
	f.StringVar(&e.KeyFile, "etcd-key", "", "PEM `file` of that certificate's key")
	f.StringVar(&e.User, "etcd-user", "", "`name` to log in to etcd with")
	f.StringVar(&o.etcdPasswordFile, "etcd-password-file", "", "`file` with that user's password (or set MILLRACE_ETCD_PASSWORD)")
	f.BoolVar(&e.Shared, "etcd-shared", false, "leave etcd's history, defragmentation and alarms to whoever runs it")
	f.Var((*byteSize)(&e.QuotaBytes), "etcd-quota", "etcd's quota, which versions before 3.6 do not tell")
}

func (o *options) addFlags(f *pflag.FlagSet) {
	c := &o.config
	f.SortFlags = false
	f.StringVar(&c.Store, "store", "", "`URL` of the bucket: s3://BUCKET/PREFIX?region=R&endpoint=URL, gs://BUCKET/PREFIX, azblob://CONTAINER/PREFIX?account=A, minio://HOST:PORT/BUCKET/PREFIX?tls=false or file:///DIR")
	f.StringVar(&c.StoreOptions.CAFile, "store-ca", "", "PEM `file` of a CA to trust for the bucket")
	f.StringVar((*string)(&c.StoreOptions.Encryption), "store-encryption", "", "server-side encryption to ask for: sse-s3 or sse-kms (`kind`)")
	f.StringVar(&c.StoreOptions.KMSKeyID, "store-kms-key", "", "`id` of the key for sse-kms")

	f.StringSliceVar(&c.Listen, "listen", c.Listen, "`addresses` for Kafka clients, each with or without a protocol such as SASL_SSL:// before it; port 0 picks a free one")
	f.StringSliceVar(&c.Advertise, "advertise", nil, "`addresses` that clients are told, one for each listener")
	f.Var((*millis)(&c.AdvertiseWait), "advertise-wait-ms", "time for which slots stay with other agents while the advertised name does not lead here; 0 takes them unchecked")
	f.StringVar(&c.HTTP, "http", c.HTTP, "`address` for the console, the schema registry, /healthz, /readyz and /metrics; empty for none; with http:// before it, never under TLS")
	f.StringSliceVar(&c.HTTPHosts, "http-hosts", nil, "more host `names` under which the console answers when there is no authentication")
	f.StringVar(&c.Zone, "zone", "", "`name` of the zone that this agent runs in")
	f.BoolVar(&o.zoneFromECS, "zone-from-ecs", false, "take that name from the metadata of the ECS task")
	f.StringVar(&o.zoneFromNode, "zone-from-node", "", "take that name from the label of this Kubernetes `node`")
	f.StringVar(&o.kubernetesCredentials, "kubernetes-credentials", "/var/run/secrets/kubernetes.io/serviceaccount", "`directory` with the token and ca.crt by which that node is read")
	f.StringSliceVar(&o.zoneSubnets, "zone-subnets", nil, "zones of clients by their address, as `CIDR=ZONE,...`")

	f.Var((*millis)(&c.Linger), "linger-ms", "time that earns one upload: higher is cheaper, lower is quicker")
	f.Var((*byteSize)(&c.BatchSize), "batch-size", "size at which the buffer is uploaded at once")
	f.Var((*byteSize)(&c.BufferMemory), "buffer-memory", "memory for records on their way in")
	f.Var((*byteSize)(&c.CacheSize), "cache-size", "memory for records that consumers may want")

	f.BoolVar(&c.AutoCreateTopics, "auto-create-topics", c.AutoCreateTopics, "create a topic on first use")
	f.Int32Var(&c.DefaultPartitions, "default-partitions", c.DefaultPartitions, "`number` of partitions of a topic that does not say")
	f.StringVar(&c.AckAfter, "ack-after", c.AckAfter, "`place` where a record must be before it is acknowledged, if its topic does not say: bucket or etcd; a cluster setting")
	f.Var((*millis)(&c.InitialRebalanceDelay), "group-initial-rebalance-delay-ms", "time that a new group waits for more members")
	f.Var((*millis)(&c.MaxTransactionTimeout), "transaction-max-timeout-ms", "highest transaction.timeout.ms that a producer may ask for")
	f.Var((*millis)(&c.ProducerExpiry), "producer-id-expiration-ms", "time for which an idle producer's sequences are remembered; a cluster setting")
	f.Var((*millis)(&c.OffsetRetention), "offsets-retention-ms", "time for which a group's unused offsets are kept; a cluster setting")
	f.Var((*millis)(&c.TransactionalIDExpiry), "transactional-id-expiration-ms", "time for which an idle transactional id is remembered; a cluster setting")
	f.Var((*millis)(&c.MaxIdle), "connections-max-idle-ms", "time after which a silent connection is closed")
	f.IntVar(&c.MaxConnections, "max-connections", c.MaxConnections, "highest `number` of Kafka connections")
	f.IntVar(&c.MaxConnectionsPerAddress, "max-connections-per-address", c.MaxConnectionsPerAddress, "highest `number` of them from one IP address")

	s := &c.Security
	f.StringVar(&s.CertFile, "tls-cert", "", "PEM `file` of the listeners' certificate; read again when it changes")
	f.StringVar(&s.KeyFile, "tls-key", "", "PEM `file` of that certificate's key")
	f.StringVar(&s.ClientCAFile, "tls-client-ca", "", "PEM `file` of the CA whose client certificates name a user")
	f.StringVar(&s.SubjectRules, "tls-subject-rules", "", "`rules` that turn such a certificate's subject into the user, written as for Kafka's ssl.principal.mapping.rules")
	f.BoolVar(&s.SASL, "sasl", false, "make clients log in, on listeners that name no protocol")
	f.StringSliceVar(&s.Mechanisms, "sasl-mechanisms", nil, "`mechanisms` to offer, of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER; by default all that are safe")
	f.BoolVar(&s.AllowPlainWithoutTLS, "allow-plain-without-tls", false, "let passwords and tokens cross the network in the clear")
	f.StringVar(&s.OIDC.Issuer, "oidc-issuer", "", "`URL` of the OIDC issuer whose tokens are taken")
	f.StringVar(&s.OIDC.Audience, "oidc-audience", "", "`name` that a token's aud claim must hold")
	f.StringVar(&s.OIDC.UserClaim, "oidc-user-claim", "sub", "`claim` that names the user")
	f.StringVar(&s.OIDC.CAFile, "oidc-ca", "", "PEM `file` of the CA that signed the issuer's certificate, if the system does not trust it")
	f.Var((*millis)(&s.MaxSession), "connections-max-reauth-ms", "time after which a connection must log in again; with 0, only when its token expires")
	f.StringArrayVar(&s.Superusers, "superuser", nil, "`name` of a user who is exempt from ACLs; may be repeated")
	f.StringVar(&o.superuserPasswordFile, "superuser-password-file", "", "`file` with the password to create the first superuser with (or set MILLRACE_SUPERUSER_PASSWORD)")
	f.VarPF((*aclMode)(s), "acls", "", "enforce ACLs when clients authenticate; --acls=log lets all through, and records what would be denied").NoOptDefVal = "true"
	f.IntVar(&c.AuditTopicDays, "audit-topic-days", 0, "`number` of days for which the audit trail is also kept in the topic __millrace_audit; 0 for the log alone")

	f.StringVar(&o.logFormat, "log-format", "text", "`format` of the log: text or json")
	f.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "lowest `level` that is logged: debug, info, warn or error")
	f.BoolVar(&c.ConsoleWrites, "console-writes", c.ConsoleWrites, "let the console create, change and restore topics, send records and reset groups, under its user's ACLs")
	f.BoolVar(&c.Pprof, "pprof", false, "serve Go's profiles under /debug/pprof/")
}

func (o *options) complete(logTo io.Writer) (err error) {
	c := &o.config
	if c.Logger, err = newLogger(logTo, o.logFormat, o.logLevel); err != nil {
		return err
	}
	if c.Security.SuperuserPassword, err = secret(o.superuserPasswordFile, "superuser-password"); err != nil {
		return err
	}
	if c.Etcd.Password, err = secret(o.etcdPasswordFile, "etcd-password"); err != nil {
		return err
	}
	c.ZoneSubnets = map[netip.Prefix]string{}
	for _, pair := range o.zoneSubnets {
		cidr, zone, _ := strings.Cut(strings.TrimSpace(pair), "=")
		subnet, err := netip.ParsePrefix(cidr)
		if err != nil || zone == "" {
			return cli.Usagef("--zone-subnets has %q: write each as CIDR=ZONE, such as 10.0.0.0/20=eu-west-1a", pair)
		}
		c.ZoneSubnets[subnet.Masked()] = zone
	}
	return nil
}

// secret reads a password from a file, or else from the environment. It is never a flag, which any user
// of the machine could see.
func secret(file, name string) (string, error) {
	if file == "" {
		return os.Getenv(cli.EnvName(name)), nil
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return "", cli.Usagef("cannot read --%s-file: %w", name, err)
	}
	password := strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n")
	if password == "" {
		return "", cli.Usagef("--%s-file %s is empty: put the password in it", name, file)
	}
	return password, nil
}

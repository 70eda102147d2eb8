package sdk

import (
	"errors"
	"slices"
	"strings"
)

// An application's file is written for Java's client or librdkafka, so the SDK knows
// their settings too, even those that have no counterpart here.

// aliases are librdkafka's names for settings that the SDK has under Java's.
var aliases = map[string]string{
	"metadata.broker.list":               "bootstrap.servers",
	"topic.metadata.refresh.interval.ms": "metadata.max.age.ms",
	"request.required.acks":              "acks",
	"compression.codec":                  "compression.type",
	"queue.buffering.max.ms":             "linger.ms",
	"message.max.bytes":                  "max.request.size",
	"message.timeout.ms":                 "delivery.timeout.ms",
	"message.send.max.retries":           "retries",
	"auto.commit.enable":                 "enable.auto.commit",
	"fetch.wait.max.ms":                  "fetch.max.wait.ms",
	"fetch.message.max.bytes":            "max.partition.fetch.bytes",
	"sasl.mechanisms":                    "sasl.mechanism",
	"sasl.oauthbearer.client.id":         "sasl.oauthbearer.client.credentials.client.id",
	"sasl.oauthbearer.client.secret":     "sasl.oauthbearer.client.credentials.client.secret",
	"ssl.ca.pem":                         "ssl.truststore.certificates",
	"ssl.certificate.pem":                "ssl.keystore.certificate.chain",
	"ssl.key.pem":                        "ssl.keystore.key",
}

// passedOver lists the settings that cannot change what is stored or delivered.
var passedOver = slices.Concat(
	// Serializers are chosen in code.
	strings.Fields(`key.serializer value.serializer key.deserializer value.deserializer`),
	// Waits and back-off that franz-go or the caller's context takes care of.
	strings.Fields(`default.api.timeout.ms max.block.ms reconnect.backoff.ms reconnect.backoff.max.ms
		reconnect.backoff.jitter.ms socket.connection.setup.timeout.max.ms socket.timeout.ms socket.blocking.max.ms
		metadata.max.idle.ms metadata.recovery.strategy metadata.recovery.rebootstrap.trigger.ms
		topic.metadata.refresh.fast.interval.ms topic.metadata.refresh.fast.cnt topic.metadata.refresh.sparse
		topic.metadata.propagation.max.ms coordinator.query.interval.ms fetch.error.backoff.ms fetch.queue.backoff.ms`),
	// Sockets, buffers and pipelining. Order is kept and checksums are checked whatever they say.
	strings.Fields(`client.dns.lookup send.buffer.bytes receive.buffer.bytes socket.send.buffer.bytes
		socket.receive.buffer.bytes socket.keepalive.enable socket.nagle.disable socket.max.fails broker.address.ttl
		broker.address.family api.version.request api.version.request.timeout.ms api.version.fallback.ms
		broker.version.fallback max.in.flight.requests.per.connection max.in.flight check.crcs message.copy.max.bytes
		receive.message.max.bytes queued.min.messages queued.max.messages.kbytes queue.buffering.max.messages
		queue.buffering.max.kbytes queue.buffering.backpressure.threshold batch.num.messages consume.callback.max.messages`),
	// These steer only records that may go to any partition.
	strings.Fields(`partitioner.adaptive.partitioning.enable partitioner.availability.timeout.ms sticky.partitioning.linger.ms`),
	// The other client's metrics, logs, events and runtime.
	strings.Fields(`metric.reporters metrics.num.samples metrics.recording.level metrics.sample.window.ms
		auto.include.jmx.reporter enable.metrics.push statistics.interval.ms debug log_level log.queue log.thread.name
		log.connection.close enable.random.seed internal.termination.signal builtin.features enable.partition.eof
		delivery.report.only.error produce.offset.report client.software.name client.software.version
		internal.leave.group.on.close internal.throw.on.fetch.stable.offset.unsupported
		security.providers ssl.provider ssl.providers ssl.keymanager.algorithm ssl.trustmanager.algorithm
		ssl.secure.random.implementation ssl.ca.certificate.stores`),
	// These act only on what the SDK lacks: patterns of topics, offsets in files, Kerberos, and OAuth's other grants.
	strings.Fields(`exclude.internal.topics offset.store.path
		offset.store.sync.interval.ms enable.sasl.oauthbearer.unsecure.jwt`),
	prefixed("sasl.kerberos.", `service.name principal keytab kinit.cmd min.time.before.relogin ticket.renew.jitter
		ticket.renew.window.factor`),
	prefixed("sasl.login.", `connect.timeout.ms read.timeout.ms refresh.buffer.seconds refresh.min.period.seconds
		refresh.window.factor refresh.window.jitter retry.backoff.ms retry.backoff.max.ms`),
	prefixed("sasl.oauthbearer.", `config method clock.skew.seconds expected.audience expected.issuer
		header.urlencode jwks.endpoint.url jwks.endpoint.refresh.ms jwks.endpoint.retry.backoff.ms
		jwks.endpoint.retry.backoff.max.ms jwt.retriever.class jwt.validator.class scope.claim.name sub.claim.name`),
	prefixed("sasl.oauthbearer.assertion.", `algorithm file template.file private.key.file private.key.passphrase
		claim.aud claim.iss claim.sub claim.exp.seconds claim.nbf.seconds claim.jti.include`),
)

func prefixed(prefix, names string) (all []string) {
	for name := range strings.FieldsSeq(names) {
		all = append(all, prefix+name)
	}
	return all
}

const (
	javaOAuth     = "org.apache.kafka.common.security.oauthbearer."
	loadsCode     = "it loads code of another language"
	partitionsKey = "keys go where Java's default partitioner puts them; Message.Partition overrides that"
	goPicks       = "Go picks among safe algorithms itself; the option TLS takes a tls.Config"
)

// refused holds the settings that would change something in a way that the SDK cannot.
var refused = map[string]parser{
	"bootstrap.controllers":               refuse("the SDK talks to brokers only; use bootstrap.servers"),
	"config.providers":                    refuse("placeholders in values would not be filled in"),
	"interceptor.classes":                 refuse(loadsCode + ", which may change records; see the option Hooks"),
	"plugin.library.paths":                refuse(loadsCode + ", which may change records; see the option Hooks"),
	"sasl.client.callback.handler.class":  refuse(loadsCode),
	"sasl.login.callback.handler.class":   refuse(loadsCode, javaOAuth+"OAuthBearerLoginCallbackHandler", javaOAuth+"secured.OAuthBearerLoginCallbackHandler"),
	"sasl.login.class":                    refuse(loadsCode),
	"ssl.engine.factory.class":            refuse(loadsCode),
	"ssl.engine.location":                 refuse(loadsCode),
	"ssl.engine.id":                       refuse(loadsCode),
	"ssl.cipher.suites":                   refuse(goPicks),
	"ssl.curves.list":                     refuse(goPicks),
	"ssl.sigalgs.list":                    refuse(goPicks),
	"ssl.crl.location":                    refuse("revocation lists are not checked"),
	"enable.ssl.certificate.verification": refuse("the broker's certificate is always checked; name its authority in ssl.ca.location", "true"),
	"partitioner.class":                   refuse(partitionsKey, "org.apache.kafka.clients.producer.internals.DefaultPartitioner"),
	"partitioner":                         refuse(partitionsKey, "murmur2_random"),
	"partitioner.ignore.keys":             refuse(partitionsKey, "false"),
	"queuing.strategy":                    refuse("records leave in the order of their sends", "fifo"),
	"enable.gapless.guarantee":            refuse("a failed record does not stop later ones; use a transaction", "false"),
	"transaction.two.phase.commit.enable": refuse("there is no two-phase commit", "false"),
	"enable.auto.offset.store":            refuse("offsets are not stored by hand; set enable.auto.commit=false and commit chosen ones", "true"),
	"offset.store.method":                 refuse("offsets are not kept in files", "broker"),
	"group.protocol.type":                 refuse("use NewShareConsumer for a share group", "consumer"),
	"topic.blacklist":                     refuse("no topic is hidden"),
}

// refuse accepts only an empty value, or one that says what the SDK does anyway.
func refuse(reason string, harmless ...string) parser {
	return func(value string) error {
		if value == "" || slices.ContainsFunc(harmless, func(word string) bool { return strings.EqualFold(word, value) }) {
			return nil
		}
		return errors.New("must be " + strings.Join(slices.Concat(harmless, []string{"left out"}), " or ") + ": " + reason)
	}
}

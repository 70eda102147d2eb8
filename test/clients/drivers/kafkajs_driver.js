// Drives KafkaJS. The verbs are described in driver_test.go.
const fs = require('node:fs')
const readline = require('node:readline')
const { setTimeout: sleep } = require('node:timers/promises')
const { Kafka, CompressionTypes, ConfigResourceTypes, logLevel } = require('kafkajs')

console.log = console.info = console.error // standard output carries the replies

const kafka = (r) => new Kafka({
  brokers: r.brokers,
  logLevel: logLevel.ERROR,
  connectionTimeout: 30000, // a busy machine misses the default of one second
  ...(r.ca && { ssl: { ca: fs.readFileSync(r.ca) }, sasl: { mechanism: 'scram-sha-512', username: 'admin', password: r.password } }),
})

const connect = (s, client) => (s.client = client).connect()

// Each verb takes the session's state and the request.
const verbs = {
  producer: (s, r) => connect(s, kafka(r).producer({ idempotent: r.idempotent || !!r.txn, transactionalId: r.txn || undefined })),
  async send(s, r) {
    const messages = r.records.map(({ partition, key, value }) => ({ partition, key, value, headers: { h: 'v' } }))
    await (s.transaction ?? s.client).send({ topic: r.topic, messages, compression: CompressionTypes[r.codec.toUpperCase()] })
  },
  async begin(s) { s.transaction = await s.client.transaction() },
  commit: (s) => s.transaction.commit(),
  abort: (s) => s.transaction.abort(),
  'send-offset': (s, r) => s.transaction.sendOffsets({
    consumerGroupId: r.group,
    topics: [{ topic: `${r.topic}-in`, partitions: [{ partition: 0, offset: `${r.number}` }] }],
  }),
  async consumer(s, r) { // it reads committed by default
    s.records = []
    await connect(s, kafka(r).consumer({ groupId: r.group }))
    await s.client.subscribe({ topic: r.topic, fromBeginning: true })
    await s.client.run({
      eachMessage: async ({ partition, message: m }) =>
        s.records.push({ partition, offset: Number(m.offset), key: `${m.key}`, value: `${m.value}`, header: `${m.headers.h ?? ''}` }),
    })
  },
  async poll(s) {
    await sleep(200)
    return { records: s.records.splice(0) }
  },
  close: (s) => s.client?.disconnect(),
  async 'offset-at'(s, r) {
    await connect(s, kafka(r).admin())
    return { number: Number((await s.client.fetchTopicOffsetsByTimestamp(r.topic, r.number))[0].offset) }
  },
  async create(s, { topic, number, ...r }) {
    await connect(s, kafka(r).admin())
    await s.client.createTopics({ topics: [{ topic, numPartitions: 2, replicationFactor: 3, configEntries: [{ name: 'retention.ms', value: `${number}` }] }] })
    await s.client.createPartitions({ topicPartitions: [{ topic, count: 3 }] })
    const { resources } = await s.client.describeConfigs({ resources: [{ type: ConfigResourceTypes.TOPIC, name: topic, configNames: ['retention.ms'] }] })
    return { number: Number(resources[0].configEntries[0].configValue) }
  },
  delete: (s, r) => s.client.deleteTopics({ topics: [r.topic] }),
}

const sessions = {}
readline.createInterface({ input: process.stdin }).on('line', async (line) => {
  const r = JSON.parse(line)
  const reply = await verbs[r.verb](sessions[r.session] ??= {}, r)?.catch((error) => ({ error: `${error}` }))
  process.stdout.write(`${JSON.stringify({ ...reply, id: r.id })}\n`)
})

// Sends an Avro record with KafkaJS and its registry client, and prints it as a new client decodes it.
// Arguments: brokers, the registry's URL.
const { Kafka, logLevel } = require('kafkajs');
const { SchemaRegistry, SchemaType } = require('@kafkajs/confluent-schema-registry');

const [brokers, host] = process.argv.slice(2);
const topic = 'node-avro';

/** @returns {Promise<void>} */
async function main() {
  const registry = new SchemaRegistry({ host });
  const avro = (/** @type {string} */ name, /** @type {object[]} */ fields) => ({ type: SchemaType.AVRO, schema: JSON.stringify({ type: 'record', name, namespace: 'node', fields }) });
  await registry.register(avro('Money', [{ name: 'cents', type: 'int' }]));
  const { id } = await registry.register({
    ...avro('Order', [{ name: 'item', type: 'string' }, { name: 'price', type: 'node.Money' }]),
    references: [{ name: 'node.Money', subject: 'node.Money', version: 1 }],
  }, { subject: `${topic}-value` });

  const kafka = new Kafka({ brokers: brokers.split(','), logLevel: logLevel.NOTHING });
  const producer = kafka.producer(), consumer = kafka.consumer({ groupId: topic });
  await producer.connect();
  await producer.send({ topic, messages: [{ value: await registry.encode(id, { item: 'tea', price: { cents: 350 } }) }] });
  await consumer.subscribe({ topic, fromBeginning: true });
  const value = await new Promise(resolve => consumer.run({ eachMessage: async ({ message }) => resolve(message.value) }));
  console.log(JSON.stringify(await new SchemaRegistry({ host }).decode(value)));
  process.exit(0);
}

main();

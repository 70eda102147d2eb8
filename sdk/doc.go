// Package sdk is the Go client of Millrace. It speaks the Kafka protocol, so it
// works with any Kafka broker.
//
// A [Producer] and a [Consumer] are typed by the [Serializer] of their keys and
// values. They and [Admin] take the same options, typed or under Kafka's names
// ([Settings], [PropertiesFile]). Each delivery guarantee has a name:
// [Consumer.AtMostOnce], [Consumer.AtLeastOnce], [Producer.Transact],
// [ExactlyOnce] from topic to topic, and [Consumer.ExactlyOnceSQL] into a database.
// The loops among them take [Workers], [RetryHandler] and [DeadLetters].
//
// Package millracetest gives tests a real broker.
package sdk

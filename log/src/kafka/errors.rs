//! Sorts Kafka's errors by what to do about them.

use std::fmt::Display;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use spoke_proto::{Error, ErrorKind};

pub fn from_code(doing: &str, code: Code, detail: impl Display) -> Error {
    use ErrorKind::{Failed, Fenced, Refused, Settings, Transient};
    let (kind, hint) = match code {
        Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch | Code::TransactionCoordinatorFenced => {
            (Fenced, "Run one instance at a time.")
        }
        Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism => {
            (Failed, "Check \"sasl.mechanism\", \"sasl.username\" and \"sasl.password\" in `options` under [kafka].")
        }
        Code::SSL => (Failed, "Check \"security.protocol\" and \"ssl.ca.location\" in `options` under [kafka]."),
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed => (Failed, "Grant this user the ACLs listed in docs/kafka.md."),
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            (Refused, "Raise the topic's max.message.bytes to the value in docs/kafka.md.")
        }
        Code::InvalidReplicationFactor
        | Code::InvalidPartitions
        | Code::InvalidConfig
        | Code::InvalidTopic
        | Code::PolicyViolation => (Settings, "Check `replication`, `partitions` and `topic_options` under [kafka]."),
        Code::InvalidTransactionTimeout => (Settings, "Lower \"transaction.timeout.ms\" in `options` under [kafka]."),
        Code::BadMessage | Code::BadCompression | Code::InvalidMessage | Code::InvalidRecord | Code::NotImplemented => {
            (Failed, "Only Spoke may write to its topics: find what else does, and stop it.")
        }
        _ => (Transient, "Check that the brokers are up, and `brokers` and \"security.protocol\" under [kafka]."),
    };
    Error::new(kind, doing).detail(detail).hint(hint)
}

pub fn from_kafka(doing: &str, error: &KafkaError) -> Error {
    let code = match error {
        KafkaError::Transaction(error) => error.code(),
        KafkaError::AdminOp(code) => *code,
        other => other.rdkafka_error_code().unwrap_or(Code::Fail),
    };
    from_code(doing, code, error)
}

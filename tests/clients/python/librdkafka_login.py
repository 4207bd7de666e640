"""The command `log_in` of ../README.md, for librdkafka."""

import itertools
import time

import confluent_kafka as kafka

import contract
from contract import Json

NAMES = {"bootstrap": "bootstrap.servers", "protocol": "security.protocol", "mechanism": "sasl.mechanism"}
PASSWORD_NAMES = {"user": "sasl.username", "password": "sasl.password"}


class Clients:
    def __init__(self, topic: str, login: Json) -> None:
        self.topic = topic
        self.errors: list[kafka.KafkaError] = []
        self.settings = contract.renamed(login, NAMES) | {"ssl.ca.location": login["authority"]}
        if "identity" in login:
            self.settings |= dict.fromkeys(["ssl.certificate.location", "ssl.key.location"], login["identity"])
        if login.get("mechanism") == "OAUTHBEARER":
            self.settings["oauth_cb"] = lambda _: (login["password"], time.time() + 3600)
        else:
            self.settings |= contract.renamed(login, PASSWORD_NAMES)
        self.producer = kafka.Producer(self.settings | {"error_cb": self.errors.append})
        self.consumer: kafka.Consumer | None = None
        self.is_in = False

    def round_trip(self) -> str | None:
        offsets: list[int] = []
        self.producer.produce(self.topic, b"hello", on_delivery=lambda _, message: offsets.append(message.offset()))
        while not offsets:
            self.producer.poll(0.1)
            # The library reports a lost connection in the same way, and then makes another.
            if self.errors and not self.is_in:
                return self.errors[0].str()
        self.is_in = True
        if self.consumer is None:
            self.consumer = kafka.Consumer(
                self.settings | {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
            )
            self.consumer.assign([kafka.TopicPartition(self.topic, 0, offsets[0])])
        while (message := self.consumer.poll(0.1)) is None or message.offset() != offsets[0]:
            if message is not None and message.error():
                return message.error().str()
        return None

    def close(self) -> None:
        self.producer.purge()
        self.producer.flush()
        self.producer.close()
        if self.consumer is not None:
            self.consumer.close()


def log_in(options: Json) -> None:
    for login, lines in itertools.groupby(contract.input_lines()):
        clients = Clients(options["topic"], login)
        for _ in lines:
            contract.emit("answer", clients.round_trip())
        clients.close()

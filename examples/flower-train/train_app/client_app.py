"""A client: it trains on its training part, and evaluates on its own test part."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from train_app import model
from train_app.data import load_client

app = ClientApp()


def my_parts(context: Context):
    run, node = context.run_config, context.node_config
    client, clients = int(node["partition-id"]), int(node["num-partitions"])
    return load_client(str(run["kind"]), client, clients, int(run["seed"]))


@app.train()
def train(message: Message, context: Context) -> Message:
    (x, y), _ = my_parts(context)
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    weights = model.fit(weights, x, y, int(context.run_config["steps"]))
    # FedAvg weights each client by "num-examples".
    reply = {"arrays": ArrayRecord([weights]), "metrics": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(reply), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    _, (x, y) = my_parts(context)
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    client = int(context.node_config["partition-id"])
    metrics = {"client": client, "num-examples": len(y), **model.score(weights, x, y)}
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)

"""The server: it runs FedAvg, and reports how the last model does at each client."""

import json
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, MetricRecord, RecordDict
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from train_app import model

app = ServerApp()


def side_by_side(replies: list[RecordDict], weighted_by: str) -> MetricRecord:
    """Each metric as a list over the clients. FedAvg's usual mean would hide how they differ."""
    clients = sorted((reply["metrics"] for reply in replies), key=lambda metrics: metrics["client"])
    return MetricRecord({name: [metrics[name] for metrics in clients] for name in clients[0]})


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    nodes, rounds = int(config["nodes"]), int(config["rounds"])
    strategy = FedAvg(
        min_available_nodes=nodes,
        min_train_nodes=nodes,
        min_evaluate_nodes=nodes,
        evaluate_metrics_aggr_fn=side_by_side,
    )
    result = strategy.start(grid, ArrayRecord([model.initial_weights()]), num_rounds=rounds)

    # FedAvg goes on without a client that fails, so check that the report is whole.
    last = result.evaluate_metrics_clientapp.get(rounds, {"client": []})
    if (answers := len(set(last["client"]))) < nodes:
        raise RuntimeError(
            f"Only {answers} of {nodes} clients were evaluated. Look for their errors above, "
            "and give each SuperNode its own partition-id."
        )
    columns = zip(last["client"], last["num-examples"], last["accuracy"], last["loss"], strict=True)
    clients = []
    for client, rows, accuracy, loss in columns:
        print(f"client {client}: accuracy {accuracy:.3f} on {rows} test rows")
        clients.append({"client": client, "rows": rows, "accuracy": accuracy, "loss": loss})

    out = Path(str(config["out"])).expanduser().resolve()
    out.mkdir(parents=True, exist_ok=True)
    (out / "clients.json").write_text(json.dumps(clients, indent=2), "utf-8")
    np.save(out / "weights.npy", result.arrays.to_numpy_ndarrays()[0])
    print(f"Wrote clients.json and weights.npy in {out}")

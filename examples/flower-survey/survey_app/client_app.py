"""A site: it answers from the file that its SuperNode was started with."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedskew.integrations.flower_survey import answer_survey

app = ClientApp()


@app.query("survey")
def survey(message: Message, context: Context) -> Message:
    site = context.node_config
    # The limits come from the node's own configuration, which the server cannot change.
    # Given a path, answer_survey reads the file itself, so an error that quotes a row stays here.
    return answer_survey(
        message,
        str(site["data"]),
        client=str(site["name"]),
        min_rows=int(site.get("min-rows", 5)),
        epsilon=float(site["epsilon"]) if "epsilon" in site else None,
        delta=float(site.get("delta", 1e-6)),
        policy=str(site["policy"]) if "policy" in site else None,
    )

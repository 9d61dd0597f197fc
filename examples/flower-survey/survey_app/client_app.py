"""A site: it answers from the file that its SuperNode was started with."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedskew.integrations.flower_survey import answer_survey

app = ClientApp()


@app.query("survey")
def survey(message: Message, context: Context) -> Message:
    site = context.node_config
    # Given a path, answer_survey reads the file itself, so an error that quotes a row stays here.
    return answer_survey(
        message, str(site["data"]), client=str(site["name"]), min_rows=int(site.get("min-rows", 5))
    )

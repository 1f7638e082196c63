"""Answers a question from support tickets. Its database, its search and its model are all behind the bastion.

    pip install chromadb openai 'psycopg[binary]'
    python pipeline.py "What did 529.982.247-25 complain about?"

docs/engineers/rag.md lists the variables that it reads. It has no credential of any target, and no masking of its own.
"""

import os
import ssl
import sys

import chromadb
import openai
import psycopg

HTTPS, CA, MODEL = os.environ["BASTION_HTTPS"], os.environ["BASTION_CA"], os.environ["MODEL"]


def read_tickets():
    login = {"user": "support", "password": os.environ["SUPPORT_TOKEN"], "sslmode": "verify-full", "sslrootcert": CA}
    with psycopg.connect(f"postgresql://{os.environ['BASTION_POSTGRES']}/support", **login) as database:
        rows = database.execute("select id, name, cpf, body from tickets order by id").fetchall()
    return {str(number): f"{name}, CPF {cpf}, wrote: {body}" for number, name, cpf, body in rows}


def main(question):
    http = openai.DefaultHttpxClient(verify=ssl.create_default_context(cafile=CA))
    model = openai.OpenAI(base_url=f"{HTTPS}/model/v1", api_key=os.environ["MODEL_TOKEN"], http_client=http)
    search = chromadb.HttpClient(
        host=f"{HTTPS}/search",
        headers={"X-Chroma-Token": os.environ["SEARCH_TOKEN"]},
        settings=chromadb.Settings(anonymized_telemetry=False, chroma_server_ssl_verify=CA),
    )

    def embed(texts):
        return [each.embedding for each in model.embeddings.create(model=MODEL, input=texts).data]

    tickets = read_tickets()
    index = search.get_or_create_collection("tickets", embedding_function=None)
    index.upsert(list(tickets), embed(list(tickets.values())), documents=list(tickets.values()))

    found = "\n".join(index.query(embed([question]), n_results=2)["documents"][0])
    print(f"Found:\n{found}\n\nAnswer:")
    messages = [
        {"role": "system", "content": f"Answer from these tickets.\n{found}"},
        {"role": "user", "content": question},
    ]
    for chunk in model.chat.completions.create(model=MODEL, messages=messages, max_tokens=40, stream=True):
        print(*(choice.delta.content or "" for choice in chunk.choices), end="", flush=True)
    print()


if __name__ == "__main__":
    main(sys.argv[1])

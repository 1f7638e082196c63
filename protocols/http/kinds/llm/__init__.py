"""The kind `llm`: model endpoints in the OpenAI and Anthropic formats. The object of an action is the model.

`handler` routes a request. `prompt` describes and masks it, and `conversation` words it for the recording. `answer`
takes the reply back: `deltas` finds the pieces of each text in a stream, `channels` masks them as one, and `backlog`
keeps the events in order meanwhile. In both directions `parts` says which values are text, data or media.
"""

"""What the runtime says to a model. Each engine's own prompts are fields of that engine."""

from __future__ import annotations

from dataclasses import dataclass
from string import Template


@dataclass(frozen=True)
class Prompts:
    """Replace any with `Agent(prompts=Prompts(...))`. `$name` is filled in; braces are text."""

    # The system prompt
    goal: str = "Your goal: $goal"
    rules: str = "Rules:\n$rules"
    context: str = "Context:\n$context"
    documents: str = "Documents:\n$documents"
    output: str = "Give the answer as JSON of this shape: $shape"

    # How to call tools
    tools: str = "Tools:\n$tools"
    json_call: str = "Reply with one JSON object. To use a tool:\n$example"
    json_no_call: str = 'If no tool fits:\n{"calls": [], "answer": "..."}'
    json_answer: str = "Once you have the result, answer the user:\n$example"
    json_thought: str = 'To think without acting:\n{"thought": "..."}'
    text_call: str = "To use a tool, write these lines and stop:\n$example"
    text_answer: str = "Once you have the answer, write:\n$example"
    text_thought: str = "To think without acting, write the Thought line alone."
    # For the examples. A small model that describes its method then follows it, however wrong.
    thought_before_call: str = "I need the ..."
    thought_before_answer: str = "..."  # given words here, it copies them and skips the tools
    finish: str = "Give the final answer. Call this alone, once the task is done."
    result: str = "Result of $tool:\n$result"
    # Without this, a small model makes the same call again.
    after_result: str = "Answer the user from this if you can."

    # Corrections
    unreadable: str = "That reply could not be read. Write either\n$call\nor\n$answer"
    empty: str = "Your reply was empty. Carry on with the task."
    cut_off: str = "Your reply was cut off at the length limit, so nothing was run. Be briefer."
    call_as_text: str = "You wrote a call as text, so nothing was run. Use function calling."
    call_required: str = "Use a tool before you answer."
    made_up: str = (
        "Do not invent the $names. "
        "If I have not given it, use no tool: answer by yourself, or ask me for it."
    )
    invalid_output: str = "That answer is not valid: $problem. Give it again as JSON: $shape"
    finish_early: str = "Not accepted: other calls were still running. Read their results first."
    too_many_calls: str = "Nothing was run: a reply can make at most $limit calls, not $count."
    loop: str = "You are repeating calls that give the same result. Try another way, or answer."

    # Tool results
    error: str = "Error: $error"
    unknown_tool: str = "The tool '$tool' does not exist. The tools are: $tools"
    denied_tool: str = "The tool '$tool' is not allowed. The tools are: $tools"
    timeout: str = "The tool timed out after $seconds seconds. It may still finish."
    declined: str = "A person declined this call, so it did not run. Do not try it again. $reason"
    edited: str = "A person deliberately changed the arguments to $arguments. Result: $result"
    unknown: str = "This call was interrupted. Whether it took effect is unknown. Do not repeat it."
    repeated: str = (
        "This exact call was already made, so it was not run again. Its result was: $result"
    )
    under_way: str = "It is still running, or was interrupted."
    withheld: str = "The call ran, but its result is withheld."
    too_large: str = "The call ran, but its result is over the limit of $limit bytes."
    not_run: str = "This call did not run."
    read_result: str = (
        "Read more of a long result, from an offset or from where a text is next found."
    )
    preview: str = '[Characters $start to $end of $size. More: read_result(id="$id", offset=$end)]'

    # Long and unfinished runs
    trimmed: str = "[$count earlier messages are left out here, for lack of room.]"
    no_image: str = "[An image is left out here.]"
    summarise: str = (
        "Summarise this conversation in a few sentences. "
        "Keep every name, number, decision and open request."
    )
    summary: str = "Summary of the conversation so far: $summary"
    done: str = "These calls were already made, so do not repeat their effects:\n$calls"
    found: str = "Found so far:\n$notes"
    wrap_up: str = "You can use no more tools. Give your best answer now, from what you have."
    convert: str = "Task: $task\nAnswer: $answer\n\nGive this answer in the form asked for."


def fill(prompt: str, **values: object) -> str:
    """Put values into a prompt. They go in as they are, and are never filled in themselves."""
    return Template(prompt).safe_substitute(values).strip()

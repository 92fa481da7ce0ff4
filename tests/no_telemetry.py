"""Import this before the agent libraries: some of them report to their makers by default."""

import os

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OTEL_INSTRUMENTATION_A2A_SDK_ENABLED="false",
)

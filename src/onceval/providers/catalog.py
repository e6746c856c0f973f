"""The short names that come before the slash in `provider/model`."""

from typing import NamedTuple


class Provider(NamedTuple):
    url: str
    key_envs: tuple[str, ...] = ()
    priced_as: str = ""  # its id in genai-prices
    url_env: str = ""
    local: bool = False  # needs no key
    lists_all: bool = True  # a name that its /models does not know cannot be called


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", ("OPENAI_API_KEY",), "openai", "OPENAI_BASE_URL"),
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "anthropic",
        "ANTHROPIC_BASE_URL",
    ),
    "azure": Provider("", ("AZURE_OPENAI_API_KEY",), "azure", "AZURE_OPENAI_ENDPOINT", lists_all=False),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "google",
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "openrouter", lists_all=False
    ),
    "groq": Provider("https://api.groq.com/openai/v1", ("GROQ_API_KEY",), "groq"),
    "together": Provider("https://api.together.xyz/v1", ("TOGETHER_API_KEY",), "together", lists_all=False),
    "deepseek": Provider("https://api.deepseek.com", ("DEEPSEEK_API_KEY",), "deepseek", lists_all=False),
    "mistral": Provider("https://api.mistral.ai/v1", ("MISTRAL_API_KEY",), "mistral"),
    "xai": Provider("https://api.x.ai/v1", ("XAI_API_KEY",), "x-ai", lists_all=False),
    "fireworks": Provider(
        "https://api.fireworks.ai/inference/v1", ("FIREWORKS_API_KEY",), "fireworks", lists_all=False
    ),
    "ollama": Provider("http://localhost:11434/v1", ("OLLAMA_API_KEY",), local=True),
    "vllm": Provider("http://localhost:8000/v1", ("VLLM_API_KEY",), local=True),
    "llamacpp": Provider("http://localhost:8080/v1", ("LLAMA_API_KEY",), local=True, lists_all=False),
    "lmstudio": Provider("http://localhost:1234/v1", local=True, lists_all=False),
}

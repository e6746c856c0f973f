"""The floor: a bare aiohttp client that checks its answers and stores nothing.

baseline.py URL DATASET CONCURRENCY
"""

import asyncio
import json
import sys

import aiohttp


async def main(url: str, dataset: str, concurrency: int) -> None:
    right = 0

    async def work() -> None:
        nonlocal right
        for line in rows:
            row = json.loads(line)
            body = {"model": "right", "messages": [{"role": "user", "content": row["input"]}]}
            async with session.post(f"{url}/chat/completions", json=body) as response:
                reply = await response.json()
            right += reply["choices"][0]["message"]["content"] == row["expected"]

    with open(dataset) as rows:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(work() for _ in range(concurrency)))
    print(right)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))

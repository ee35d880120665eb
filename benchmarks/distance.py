"""A TCP proxy on loopback that delays every byte, as a long cable would, handshakes included.

Usage: distance.py LISTEN_PORT SERVER_PORT ROUND_TRIP_SECONDS
"""

import asyncio
import contextlib
import sys


async def _carry(reader, writer, delay):
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 18):
            loop.call_later(delay, writer.write, data)
    loop.call_later(delay, writer.close)


async def _serve(listen_port, server_port, round_trip):
    async def relay(from_client, to_client):
        await asyncio.sleep(round_trip)  # TCP's own handshake
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server_port)
        await asyncio.gather(
            _carry(from_client, to_server, round_trip / 2),
            _carry(from_server, to_client, round_trip / 2),
        )

    server = await asyncio.start_server(relay, "127.0.0.1", listen_port, backlog=1024)
    print("listening", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))

# One image for the head and the workers. Build it from the repository's root:
#   docker build --file infra/Dockerfile --tag nmtsweep .
FROM python:3.11-slim

# The compiler is for torch.compile. PyPI's torch brings its own CUDA libraries.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

COPY . /source
RUN pip install --no-cache-dir --constraint /source/infra/constraints.txt /source && rm -rf /source

RUN useradd --create-home --uid 1000 nmtsweep && install --directory --owner nmtsweep /workspace
USER 1000
ENV NMTSWEEP_HOME=/workspace
WORKDIR /home/nmtsweep
CMD ["nmtsweep", "worker"]

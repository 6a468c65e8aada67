# One image for the job, the scheduler and the workers. From the repository's root:
#   docker build --file cluster/Dockerfile --tag registry.example.com/mixcast:0.1.0 .
FROM python:3.11-slim

COPY pyproject.toml requirements.lock README.md LICENSE /opt/mixcast/
COPY kernels /opt/mixcast/kernels
COPY pipeline /opt/mixcast/pipeline
RUN pip install --no-cache-dir --constraint /opt/mixcast/requirements.lock "/opt/mixcast[s3]"
COPY cluster /opt/mixcast/cluster
COPY workflows /opt/mixcast/workflows

RUN useradd --create-home --uid 1000 mixcast
USER 1000
WORKDIR /home/mixcast

# Lets workers reuse freed memory, which Dask would have them give back and page in again.
ENV MALLOC_TRIM_THRESHOLD_=134217728 MALLOC_MMAP_THRESHOLD_=33554432
CMD ["mixcast", "--help"]
